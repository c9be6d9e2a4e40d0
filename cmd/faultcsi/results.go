package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/faultcsi/faultcsi/internal/cli/report"
)

// resultFlags say where the results of a command that runs trials go.
type resultFlags struct {
	page, junit string
	output      *format
}

func addResultFlags(cmd *cobra.Command) *resultFlags {
	f := &resultFlags{output: addFormatFlag(cmd)}
	cmd.Flags().StringVar(&f.page, "report", "", "write a web page with each trial's timeline to this `file`")
	cmd.Flags().StringVar(&f.junit, "junit", "", "write a JUnit report to this `file`")
	return f
}

// begin tries the files first, so that a bad path does not waste a run.
func (f *resultFlags) begin() (*report.Progress, error) {
	if f.page != "" && filepath.Clean(f.page) == filepath.Clean(f.junit) {
		return nil, fmt.Errorf("--report and --junit both name %s", f.page)
	}
	if err := errors.Join(checkWritable(f.page), checkWritable(f.junit)); err != nil {
		return nil, err
	}
	signal.Ignore(syscall.SIGPIPE) // else "| head" would end the process with its faults still set
	if *f.output != "" {
		return report.NewProgress(os.Stderr), nil
	}
	return report.NewProgress(os.Stdout), nil
}

// finish writes the results everywhere that it can, and returns the error that decides the exit code.
func (f *resultFlags) finish(cmd *cobra.Command, run report.Run) error {
	filesErr := errors.Join(writeResult(f.page, run, report.WriteHTML), writeResult(f.junit, run, report.WriteJUnit))
	printErr := f.output.print(cmd.OutOrStdout(), run, func() string { return "\n" + run.Table() + "\n" + run.Summary() + "\n" })
	return errors.Join(run.Err(), filesErr, printErr)
}

func writeResult(path string, run report.Run, write func(io.Writer, report.Run) error) error {
	if path == "" {
		return nil
	}
	var content bytes.Buffer
	if err := write(&content, run); err != nil {
		return err
	}
	return os.WriteFile(path, content.Bytes(), 0o666)
}

// checkWritable changes nothing, so an earlier report outlives a run that fails to start.
func checkWritable(path string) error {
	info, err := os.Stat(path)
	if path == "" || err == nil && info.Mode()&fs.ModeNamedPipe != 0 { // whose reader would take a close for the end
		return nil
	}
	flags := os.O_WRONLY
	if errors.Is(err, fs.ErrNotExist) {
		flags |= os.O_CREATE | os.O_EXCL
	}
	file, err := os.OpenFile(path, flags, 0o666)
	if err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	if flags&os.O_CREATE != 0 {
		return errors.Join(file.Close(), os.Remove(path))
	}
	return file.Close()
}
