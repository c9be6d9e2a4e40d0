apiVersion: v2
name: etcd
description: An etcd cluster whose members find each other by DNS
version: 1.0.0
appVersion: v3.7.4
