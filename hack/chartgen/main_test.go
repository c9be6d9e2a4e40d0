package main

import (
	"os"
	"testing"
)

func TestTheChartIsUpToDate(t *testing.T) {
	want, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(templatePath); err != nil || string(got) != want {
		t.Errorf("the chart differs from the manifests: run `go generate ./hack/chartgen` (%v)", err)
	}
}
