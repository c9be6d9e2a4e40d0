package main

import (
	"os"
	"strings"
	"testing"
)

func TestExploreAndRunRefuseBadInputBeforeTheyNeedACluster(t *testing.T) {
	for line, want := range map[string]string{
		"explore":                               "name a running workload",
		"explore sts/db --setup x":              "not both",
		"explore --setup x --check=":            "--check is empty",
		"explore --setup x --faults=":           "--faults is empty",
		"explore --setup x --faults hang,dleay": `did you mean "delay"?`,
		"explore --setup x --hold -1s":          "--hold:",
		"explore --setup x --parallel 0":        "above zero",
		"explore --setup x --seed 1":            "give --for too",
		"explore sts/db --parallel 2":           "--parallel needs --setup",
		"explore --setup x --report /no/x.html": "cannot write the report",
		"explore --setup x":                     "no cluster is configured",
		"run missing.yaml " + os.DevNull:        "no such file or directory\n" + os.DevNull + ": the file is empty",
	} {
		if _, err := runClient(t, "", strings.Fields(line)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
