dependencies:
  - name: net-http
  - name: uri
