apiVersion: v2
name: postgresql
description: One PostgreSQL server, with its data and its write-ahead log on separate volumes
version: 1.0.0
appVersion: "15"
