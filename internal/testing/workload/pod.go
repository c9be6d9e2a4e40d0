package workload

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// podOp is one of the things that the pod does each time that it uses its volume.
type podOp string

const (
	reading     podOp = "reading the witness"
	statting    podOp = "stat of the witness"
	overwriting podOp = "overwriting a file"
	creating    podOp = "creating a file"
)

// The pod's files.
const (
	// witness is synced and never written again, so no fault may lose it.
	witness = "witness"
	// victim is there to be corrupted, and scratch to be overwritten.
	victim, scratch = "victim", "scratch"
)

var (
	podFiles = []string{witness, victim, scratch}
	// content is what each of the files holds.
	content = bytes.Repeat([]byte("content\n"), 8192)

	errWrongData = errors.New("the data is not what was written")
)

// place returns where a file's content lies: on a raw device, each has its own
// offset. The first mebibyte is left to the test.
func (w *Workload) place(name string) (path string, offset int64) {
	if w.Kind.Filesystem == faults.RawBlock {
		return w.Target, map[string]int64{witness: 1, victim: 2, scratch: 3}[name] << 20
	}
	return filepath.Join(w.Target, name), 0
}

func writeAt(path string, offset int64, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteAt(data, offset); err != nil {
		return err
	}
	return file.Sync()
}

func (w *Workload) writeFile(name string) error {
	path, offset := w.place(name)
	return writeAt(path, offset, content)
}

func (w *Workload) writeFiles() error {
	w.mountCanary()
	for _, name := range podFiles {
		if err := w.writeFile(name); err != nil {
			return err
		}
	}
	w.hasFiles, w.mayBeBlank, w.overwrites = true, false, 0
	return nil
}

// readWitness reads past the caches, in a process that can be killed if it is held.
func (w *Workload) readWitness(ctx context.Context) ([]byte, error) {
	path, offset := w.place(witness)
	data, err := readDirectly(ctx, path, offset)
	if err == nil && !bytes.Equal(data, content) {
		return data, errWrongData
	}
	return data, err
}

func readDirectly(ctx context.Context, path string, offset int64) ([]byte, error) {
	dd := exec.CommandContext(ctx, "dd", "if="+path, "iflag=direct,skip_bytes", "status=none",
		fmt.Sprint("skip=", offset), fmt.Sprint("bs=", len(content)), "count=1")
	var complaint strings.Builder
	dd.Env, dd.Stderr = []string{"LC_ALL=C"}, &complaint
	data, err := dd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, strings.TrimSpace(complaint.String()))
	}
	return data, nil
}

// read is readWitness, unless a rule holds that.
func (w *Workload) read() outcome {
	result := make(chan outcome, 1)
	held := w.unlessHeld(func(r *trialRule) bool { return r.Fault.RunsIn() != "" }, func(ctx context.Context) {
		data, err := w.readWitness(ctx)
		result <- outcome{op: reading, data: data, err: err}
	})
	if held {
		return outcome{op: reading, held: true}
	}
	return <-result
}

// scratchData is what the latest overwrite wrote.
func (w *Workload) scratchData() []byte {
	return append(binary.BigEndian.AppendUint64(nil, w.overwrites), content[8:]...)
}

func (w *Workload) overwrite() error {
	w.overwrites++
	path, offset := w.place(scratch)
	return writeAt(path, offset, w.scratchData())
}

// createFile makes a file larger than the crumbs that a full disk has left.
func (w *Workload) createFile() error {
	path := filepath.Join(w.Target, "new")
	defer os.Remove(path)
	return writeAt(path, 0, make([]byte, 2*crumbs))
}

// use is the life of the pod, if it is running.
func (w *Workload) use() {
	if !w.running {
		return
	}
	if !w.diskIsStalled() {
		w.mountCanary()
		if !w.hasFiles && published(w) { // An inline volume starts empty, whatever its rules.
			w.observe(outcome{op: overwriting, err: w.writeFiles()})
		}
	}
	w.awaitDamage()
	w.awaitAim()
	w.operate()
}

// operate does each of the pod's operations once.
func (w *Workload) operate() {
	do := func(o outcome) {
		w.observe(o)
		w.wantExplained(o)
	}
	if w.diskIsStalled() { // Any other operation could take the test itself with it.
		do(w.read())
		return
	}
	if w.hasFiles {
		do(w.read())

		var stat unix.Stat_t
		path, _ := w.place(witness)
		err := unix.Stat(path, &stat)
		do(outcome{op: statting, owner: stat.Uid, err: err})
	}
	do(outcome{op: overwriting, err: w.overwrite()})
	if w.Kind.Filesystem != faults.RawBlock {
		do(outcome{op: creating, err: w.createFile()})
	}
}
