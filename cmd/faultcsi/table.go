package main

import "github.com/faultcsi/faultcsi/internal/cli/terminal"

var table, oneLine = terminal.Table, terminal.OneLine
