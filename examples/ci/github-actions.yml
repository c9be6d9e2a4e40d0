# A workflow to copy to .github/workflows. It tests the chart in ./chart, whose claims name the class gp3.
name: storage faults
on: [pull_request]
jobs:
  faults:
    runs-on: ubuntu-latest # It has Docker, kind, kubectl and Helm.
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version: stable}
      - run: go install github.com/faultcsi/faultcsi/cmd/faultcsi@latest
      - run: kind create cluster --wait 5m
      - run: faultcsi install --class gp3
      - run: helm install db ./chart --wait
      - run: ./test/storage-faults.sh
      - if: failure()
        run: |
          faultcsi status --all-namespaces
          kubectl get events --all-namespaces
