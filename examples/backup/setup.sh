#!/bin/sh
# Starts app.yaml in $NAMESPACE, and waits until it runs.
set -eu
kubectl create -n "$NAMESPACE" --validate=false -f "$(dirname "$0")/app.yaml"
kubectl wait -n "$NAMESPACE" pod/app --for=condition=Ready --timeout=3m
