"""A row and its job that commit together: python examples/transaction.py DATABASE_URL"""

import sys

import psycopg

import workmesh

with psycopg.connect(sys.argv[1]) as connection:
    connection.execute("create table if not exists signups (email text primary key)")
    connection.execute("insert into signups values (%s) on conflict do nothing", ["a@example.org"])
    job_id = workmesh.enqueue_in(connection, "emails", {"to": "a@example.org"}, key="welcome a@example.org")

print(job_id)
