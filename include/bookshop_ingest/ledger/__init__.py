"""The schema `bookshop_meta`, in which loads are recorded."""
