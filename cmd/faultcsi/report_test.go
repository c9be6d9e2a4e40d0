package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/internal/testing/fakeapi"
)

func TestReportOfANamespace(t *testing.T) {
	u := newUser(t, fakeapi.Claim{Name: "data"})
	u.succeeds("inject data disk-full")
	u.succeeds("report", "<!DOCTYPE html>", "disk-full on pvc/data has fired")
	u.succeeds("report ns/default --since 5m -o json", `"rule": "disk-full"`)

	page := filepath.Join(t.TempDir(), "page.html")
	u.succeeds("report default --report "+page, "wrote "+page)
	for line, message := range map[string]string{
		"report shop":               "there is no namespace shop",
		"report page.html":          "give --report page.html",
		"report pod/data":           "is not a namespace",
		"report default -n another": "name one namespace",
		"report --since -5m":        "cannot be negative",
	} {
		u.fails(line+" --report "+page, message)
	}
	if content, err := os.ReadFile(page); err != nil || !strings.Contains(string(content), "disk-full") {
		t.Errorf("a command that failed has spoilt the earlier page: %q and %v", content, err)
	}
}

func TestABadPathForAReportIsRefusedFirst(t *testing.T) {
	u, dir := newUser(t), t.TempDir()
	u.fails("report --report "+dir, "cannot write the report", "is a directory")
	u.fails("report --report "+filepath.Join(dir, "missing", "page.html"), "cannot write the report")
	if requests := u.Requests(); len(requests) > 0 {
		t.Errorf("it went on to make %v", requests)
	}
	u.fails("report shop --report " + filepath.Join(dir, "page.html"))
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}
