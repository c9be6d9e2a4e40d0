package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/internal/testing/seeded"
)

// site is a data directory with at most one raw volume in it.
type site struct {
	*storage.Store
	t rapid.TB
}

var traveller = storage.Copy{ID: storage.IDFor("traveller")}

func openSite(t rapid.TB, dir string) *site {
	store, err := storage.Open(storage.Config{Dir: dir, Node: filepath.Base(dir)})
	s := &site{store, t}
	s.must(err)
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) restart() {
	s.Close()
	*s = *openSite(s.t, s.Dir)
}

func (s *site) image() string { return filepath.Join(s.Dir, "volumes", string(traveller.ID)+".img") }

func (s *site) create(t *testing.T, size int64) *storage.Volume {
	v, err := s.Create(t.Context(), storage.Spec{Name: "traveller", Size: storage.SizeRange{Least: size}, Access: storage.Access{Block: true}})
	s.must(err)
	return v
}

func (s *site) write(offset int64, data []byte) {
	image, err := os.OpenFile(s.image(), os.O_WRONLY, 0)
	s.must(err)
	_, err = image.WriteAt(data, offset)
	s.must(errors.Join(err, image.Close()))
}

func (s *site) export(c storage.Copy) []byte {
	var stream bytes.Buffer
	s.must(s.Export(c, &stream))
	return stream.Bytes()
}

func (s *site) files() []string {
	files, err := filepath.Glob(filepath.Join(s.Dir, "*", "*"))
	s.must(err)
	return files
}

func TestMovesCarryEveryByteAndTheRulesThroughRestarts(t *testing.T) {
	const size = 4 << 20
	seeded.Check(t, func(r *rapid.T) {
		from, to := openSite(r, t.TempDir()), openSite(r, t.TempDir())
		defer func() { from.Close(); to.Close() }()
		from.create(t, size)
		want, c := make([]byte, size), traveller
		for range rapid.IntRange(1, 2).Draw(r, "moves") {
			for range rapid.IntRange(0, 3).Draw(r, "writes") {
				offset := rapid.IntRange(0, size-1).Draw(r, "offset")
				data := bytes.Repeat([]byte{rapid.Byte().Draw(r, "byte")}, rapid.IntRange(1, size-offset).Draw(r, "length"))
				copy(want[offset:], data)
				from.write(int64(offset), data)
			}
			v, err := from.Get(c.ID)
			from.must(err)
			rules := fmt.Sprintf(`{"fired":%d}`, c.Epoch)
			from.must(v.SetRules([]byte(rules), journal.SurvivesKill))

			for _, step := range []func() error{
				func() error { return from.Park(c) },
				func() error { return to.Import(c.Next(), bytes.NewReader(from.export(c.Next()))) },
				func() error { return to.Wake(c.Next()) },
				func() error { return from.DropParked(c.Next()) },
			} {
				from.must(step())
				if rapid.Bool().Draw(r, "restart and repeat") {
					from.restart()
					to.restart()
					from.must(step())
				}
			}

			v, err = to.Get(c.ID)
			to.must(err)
			got, err := os.ReadFile(to.image())
			if err != nil || !bytes.Equal(got, want) || string(v.State().Rules) != rules || v.State().Epoch != c.Epoch+1 {
				r.Fatalf("the volume arrived changed: %v, %+v", err, v.State())
			}
			if len(from.files()) != 0 || len(to.files()) != 2 {
				r.Fatalf("left %v and %v", from.files(), to.files())
			}
			from, to, c = to, from, c.Next()
		}
	})
}

func TestExportFollowsTheDataAndNotTheSize(t *testing.T) {
	s := openSite(t, t.TempDir())
	defer s.Close()
	s.create(t, 100<<30)
	s.write(50<<30, make([]byte, 1<<20))
	s.must(s.Park(traveller))
	if sent := len(s.export(traveller.Next())); sent > 2<<20 {
		t.Errorf("sent %d bytes for 1 MiB of data", sent)
	}
}

func TestImportThatIsCutShortLeavesNothing(t *testing.T) {
	from, to := openSite(t, t.TempDir()), openSite(t, t.TempDir())
	defer from.Close()
	defer to.Close()
	from.create(t, 4<<20)
	from.write(0, make([]byte, 2<<20))
	from.must(from.Park(traveller))
	stream := from.export(traveller.Next())
	for _, length := range []int{0, 10, len(stream) - 1<<20, len(stream) - 1} {
		err := to.Import(traveller.Next(), bytes.NewReader(stream[:length]))
		if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) || len(to.files()) > 0 {
			t.Errorf("after %d bytes: got %v, and the files %v", length, err, to.files())
		}
	}
}

func TestOldEpochsAreRefused(t *testing.T) {
	s := openSite(t, t.TempDir())
	defer s.Close()
	s.create(t, 4<<20)
	first := traveller.Next()
	s.must(s.Park(traveller))
	stale := s.export(first)
	s.must(s.Wake(first))
	s.must(s.Park(first))
	for name, err := range map[string]error{"Park": s.Park(traveller), "Wake": s.Wake(first), "Import": s.Import(first, bytes.NewReader(stale))} {
		if !errors.Is(err, storage.ErrWrongEpoch) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// A kill in the middle of Park or Wake leaves the files of both sides, which this makes by hand.
func TestRestartSettlesAVolumeThatIsBothParkedAndInService(t *testing.T) {
	for dir, step := range map[string]func(*site) error{
		"volumes": func(s *site) error { return s.Park(traveller) },
		"parked":  func(s *site) error { return s.Wake(traveller.Next()) },
	} {
		s := openSite(t, t.TempDir())
		s.create(t, 1<<20)
		if dir == "parked" {
			s.must(s.Park(traveller))
		}
		before := t.TempDir()
		s.must(os.CopyFS(before, os.DirFS(filepath.Join(s.Dir, dir))))
		s.must(step(s))
		want := s.files()
		s.must(os.CopyFS(filepath.Join(s.Dir, dir), os.DirFS(before)))

		s.restart()
		if got := s.files(); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("with %s left over: got %v, want %v", dir, got, want)
		}
		s.Close()
	}
}
