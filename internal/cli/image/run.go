package image

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
)

// output runs a program and returns its standard output. An error has what it wrote to standard error.
func output(ctx context.Context, input io.Reader, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s %s: %w %s", program, strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return stdout.String(), nil
}

// stream runs a slow command, and shows what it writes, a line at a time.
func stream(cmd *exec.Cmd, to io.Writer) error {
	reader, writer := io.Pipe()
	cmd.Stdout, cmd.Stderr = writer, writer
	var showing sync.WaitGroup
	showing.Go(func() { showLines(reader, to) })
	err := cmd.Run()
	writer.Close()
	showing.Wait()
	if err != nil {
		return fmt.Errorf("%s %s: %w", cmd.Args[0], cmd.Args[1], err)
	}
	return nil
}

// showLines shows only the last state of a line that is redrawn with carriage returns,
// as Docker's legacy builder does even into a pipe.
func showLines(from io.Reader, to io.Writer) {
	lines := bufio.NewReader(from)
	for {
		line, _ := lines.ReadString('\n') // A pipe's only error is its end.
		if line == "" {
			return
		}
		line = strings.TrimRight(line, "\r\n")
		_, _ = fmt.Fprintln(to, line[strings.LastIndexByte(line, '\r')+1:])
	}
}
