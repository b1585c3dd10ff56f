# Three Sandboxes that boot side by side. The steps of each start once the one before it is Ready, and reach it by name.
# Apply them in any order, then: kubectl sandbox wait client app db
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: client
spec:
  machine:
    image: quay.io/containerdisks/debian:13
  dependsOn:
    - name: app
  network:
    egress: None
  recipe:
    steps:
      - name: fetch
        run: python3 -c 'import urllib.request as r; r.urlretrieve("http://app:8080", "/root/page")'
        retries: 5
---
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: app
spec:
  machine:
    image: quay.io/containerdisks/debian:13
  dependsOn:
    - name: db
  network:
    ports:
      - name: http
        port: 8080
  recipe:
    steps:
      - name: page
        run: |
          mkdir -p /srv/www
          python3 -c 'import xmlrpc.client as x; print(x.ServerProxy("http://db:9000").query("select text from notes")[0][0])' >/srv/www/index.html
        retries: 5
      - name: server
        service:
          name: app
          command: exec python3 -m http.server --directory /srv/www 8080
  readiness:
    probes:
      - name: http
        httpGet:
          port: 8080
---
# SQLite behind a port stands in for a database, so that the lab needs no package.
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: db
spec:
  machine:
    image: quay.io/containerdisks/debian:13
  network:
    ports:
      - name: query
        port: 9000
  recipe:
    steps:
      - name: schema
        run: |
          #!/usr/bin/env python3
          import sqlite3
          sqlite3.connect("/srv/notes.db").executescript("""
              drop table if exists notes;
              create table notes (text);
              insert into notes values ('Hello from the database');
          """)
      - name: program
        file:
          path: /srv/db.py
          content: |
            import sqlite3
            from xmlrpc.server import SimpleXMLRPCServer

            notes = sqlite3.connect("file:/srv/notes.db?mode=ro", uri=True)
            server = SimpleXMLRPCServer(("", 9000))
            server.register_function(lambda sql: notes.execute(sql).fetchall(), "query")
            server.serve_forever()
      - name: server
        service:
          name: db
          command: exec python3 /srv/db.py
  readiness:
    probes:
      - name: query
        tcpSocket:
          port: 9000
