package storage_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/internal/storage"
)

func TestOnlyTheIDsThatNamesGiveAreParsed(t *testing.T) {
	parsers := map[string]func(string) error{
		string(storage.IDFor("a")):         func(text string) error { _, err := storage.ParseVolumeID(text); return err },
		string(storage.SnapshotIDFor("a")): func(text string) error { _, err := storage.ParseSnapshotID(text); return err },
		string(storage.GroupIDFor("a")):    func(text string) error { _, err := storage.ParseGroupID(text); return err },
	}
	for id, parse := range parsers {
		for other := range parsers {
			if err := parse(other); (err == nil) != (other == id) {
				t.Errorf("the parser for %s gave %v for %s", id, err, other)
			}
		}
		n := len(id)
		for _, bad := range []string{"", id[:n-1], id + "0", id + "\n", "../" + id, id[:n-6] + "/../aa", id[:n-1] + "A", strings.ToUpper(id)} {
			if err := parse(bad); !errors.Is(err, storage.ErrInvalid) {
				t.Errorf("got %v for %q", err, bad)
			}
		}
	}
}

func TestACopysIDCannotLeadOutOfTheDataDirectory(t *testing.T) {
	dir := t.TempDir()
	s := openSite(t, filepath.Join(dir, "data"))
	defer s.Close()
	s.create(t, 1<<20)
	s.must(s.Park(traveller))
	// A whole parked copy lies outside, so only the check of the ID can refuse it.
	outside := filepath.Join(dir, "outside.1")
	s.must(os.Rename(filepath.Join(s.Dir, "parked", string(traveller.ID)+".1"), outside))

	c := storage.Copy{ID: "../../outside", Epoch: 1}
	_, stateErr := s.ParkedState(c)
	for name, err := range map[string]error{
		"ParkedState": stateErr, "Export": s.Export(c, io.Discard), "Wake": s.Wake(c), "Park": s.Park(c), "DropParked": s.DropParked(c),
	} {
		if err == nil {
			t.Errorf("%s took the ID", name)
		}
	}
	if _, err := os.Stat(filepath.Join(outside, "image")); err != nil {
		t.Error(err)
	}
}

func TestAnImportWhoseExtentsHideItsSizeIsRefused(t *testing.T) {
	from, to := openSite(t, t.TempDir()), openSite(t, t.TempDir())
	defer from.Close()
	defer to.Close()
	from.create(t, 1<<20)
	from.write(0, []byte("data"))
	from.must(from.Park(traveller))
	stream := bytes.Replace(from.export(traveller.Next()), []byte(`"Extents":[`), []byte(`"Extents":[{"Offset":0,"Length":-4096},`), 1)
	if err := to.Import(traveller.Next(), bytes.NewReader(stream)); !errors.Is(err, storage.ErrInvalid) {
		t.Fatalf("got %v", err)
	}
}
