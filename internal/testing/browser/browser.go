// Package browser shows a page in headless Chromium, and lets a test question it.
// It speaks the DevTools protocol over a pair of pipes, so it opens no port.
package browser

import (
	"bufio"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// patience is generous because only a failing test ever uses it up.
const patience = 2 * time.Minute

// Browser has one tab. Its methods end the test if they fail.
type Browser struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	// Requests has the URL of everything that a page has tried to load, itself included.
	Requests []string
}

// params are a command's, which the protocol defines in JSON.
type params map[string]any

// Start runs Chromium, which it finds on PATH, until the end of the test.
func Start(t *testing.T) *Browser {
	t.Helper()
	theirIn, commands, inErr := os.Pipe()
	replies, theirOut, outErr := os.Pipe()
	if err := errors.Join(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--remote-debugging-pipe", "--user-data-dir=" + t.TempDir(),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	cmd := exec.Command("chromium", args...)
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	// With a writer here, Wait also waits for the children that share it, which may still use the profile.
	cmd.Stderr, cmd.WaitDelay = t.Output(), 10*time.Second
	if err := errors.Join(cmd.Start(), theirIn.Close(), theirOut.Close()); err != nil {
		t.Fatalf(`%v: "hack/install-packages.sh browser" installs it`, err)
	}
	t.Cleanup(func() {
		_ = commands.Close() // Chromium exits at the end of its input
		overdue := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
		defer overdue.Stop()
		_ = cmd.Wait() // its exit status says nothing of the page
		_ = replies.Close()
	})

	b := &Browser{t: t, commands: commands, pipe: replies, replies: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", params{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	b.call("Network.enable", nil, nil)
	b.call("Emulation.setFocusEmulationEnabled", params{"enabled": true}, nil)
	return b
}

// Open shows a page from a file, and returns once it has loaded.
func (b *Browser) Open(page []byte) {
	b.t.Helper()
	path := filepath.Join(b.t.TempDir(), "page.html")
	if err := os.WriteFile(path, page, 0o600); err != nil {
		b.t.Fatal(err)
	}
	b.Requests = nil
	b.call("Page.navigate", params{"url": (&url.URL{Scheme: "file", Path: path}).String()}, nil)
	Eval[bool](b, `document.readyState == "complete" || new Promise(done => addEventListener("load", () => done(true)))`)
}

// Screen sets the window's width in pixels, and the reader's colour scheme: light or dark.
func (b *Browser) Screen(width int, scheme string) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// Key is a key on the keyboard.
type Key struct {
	name, text string
	code       int
}

// The keys that move through a page.
var (
	Tab   = Key{"Tab", "", 9}
	Enter = Key{"Enter", "\r", 13}
)

// Press presses a key and lets it go.
func (b *Browser) Press(key Key) {
	b.t.Helper()
	for _, motion := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", params{"type": motion, "key": key.name, "text": key.text, "windowsVirtualKeyCode": key.code}, nil)
	}
}

// Eval returns the value of a JavaScript expression in the page, or of the promise that it gives.
func Eval[T any](b *Browser, expression string) T {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", params{"expression": expression, "returnByValue": true, "awaitPromise": true}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

// call sends a command and waits for its reply. Each message is JSON with a zero byte after it.
func (b *Browser) call(method string, arguments params, result any) {
	b.t.Helper()
	must := func(err error) {
		b.t.Helper()
		if err != nil {
			b.t.Fatalf("%s: %v", method, err)
		}
	}
	b.lastID++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
	}{b.lastID, b.session, method, arguments})
	must(err)
	_, err = b.commands.Write(append(command, 0))
	must(errors.Join(err, b.pipe.SetReadDeadline(time.Now().Add(patience))))
	for {
		text, err := b.replies.ReadBytes(0)
		must(err)
		var message struct {
			ID            int
			Method        string
			Params        json.RawMessage
			Result, Error json.RawMessage
		}
		must(json.Unmarshal(text[:len(text)-1], &message))
		switch {
		case message.Method == "Network.requestWillBeSent":
			var sent struct{ Request struct{ URL string } }
			must(json.Unmarshal(message.Params, &sent))
			b.Requests = append(b.Requests, sent.Request.URL)
		case message.ID != b.lastID:
		case message.Error != nil:
			must(errors.New(string(message.Error)))
		case result == nil:
			return
		default:
			must(json.Unmarshal(message.Result, result))
			return
		}
	}
}
