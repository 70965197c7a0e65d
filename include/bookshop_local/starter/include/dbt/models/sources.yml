sources:
  - name: raw
    tables:
      - name: customers
