apiVersion: v2
name: faultcsi
description: A CSI driver whose volumes fail on request
type: application
version: 0.1.0
appVersion: dev
