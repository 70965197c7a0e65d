"""The audit trail: every outcome of every DAG reaches the lineage service at least once.

listener --handoff--> bookshop_meta.audit_events --relay--> lineage service
   sweep -----------^
"""
