project:
  name: bookshop
postgres:
  tag: "15"
disable_astro_run: true
