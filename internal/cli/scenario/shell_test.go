package scenario

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAFailedCommandsErrorEndsWithItsOutput(t *testing.T) {
	output, err := Shell{Env: []string{"WORD=it's $HOME"}}.Run(t.Context(), `seq 100000; printf '\377%s\n' "$WORD" >&2; exit 3`)
	if err == nil || !strings.HasPrefix(err.Error(), "exit status 3: 99997\n") || !strings.HasSuffix(err.Error(), "\uFFFDit's $HOME") {
		t.Errorf("got %v", err)
	}
	if len(output) > keptOutput+len("\uFFFD") {
		t.Errorf("%d bytes were kept", len(output))
	}
}

func TestNothingOutlivesACommand(t *testing.T) {
	for command, want := range map[string]error{"sleep 600 >&3 2>&3 &": nil, "sleep 600 & echo >&3; wait": context.Canceled} {
		// Reading the pipe ends only when every process that has it open has gone.
		pipe := filepath.Join(t.TempDir(), "pipe")
		if err := syscall.Mkfifo(pipe, 0o600); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() {
			_, err := Shell{Env: []string{"PIPE=" + pipe}}.Run(ctx, `exec 3>"$PIPE"; `+command)
			ended <- err
		}()
		reader, err := os.Open(pipe)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = reader.Read(make([]byte, 1)) // a byte if the command waits to be cancelled, and else the end
		cancel()
		_, err = io.ReadAll(reader)
		if got := <-ended; errors.Join(err, reader.Close()) != nil || !errors.Is(got, want) {
			t.Errorf("%s: got %v and %v, want %v", command, err, got, want)
		}
	}
}
