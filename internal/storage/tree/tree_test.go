package tree

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func makeFiles(t *testing.T, root string, paths ...string) {
	t.Helper()
	for _, path := range paths {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o755))
		must(t, os.WriteFile(filepath.Join(root, path), nil, 0o600))
	}
}

func walk(ctx context.Context, t *testing.T, root string, visit func(Entry)) error {
	t.Helper()
	dir, err := os.Open(root)
	must(t, err)
	defer dir.Close()
	return Walk(ctx, int(dir.Fd()), func(entry Entry) error {
		visit(entry)
		return nil
	})
}

func TestLinksPipesAndMountsLeadNowhere(t *testing.T) {
	root, outside := filepath.Join(testenv.Dir(t), "root"), testenv.Dir(t)
	makeFiles(t, outside, "precious")
	makeFiles(t, root, "a/file", "a/mounted/hidden")
	must(t, os.Symlink(outside, root+"/link"))
	must(t, unix.Mkfifo(root+"/pipe", 0o600))
	must(t, unix.Mount(outside, root+"/a/mounted", "", unix.MS_BIND, "")) // Of the same filesystem.

	var seen []string
	must(t, walk(t.Context(), t, root, func(entry Entry) { seen = append(seen, entry.Path()) }))
	slices.Sort(seen)
	if want := []string{"a", "a/file", "a/mounted", "link", "pipe"}; !slices.Equal(seen, want) {
		t.Errorf("visited %q, want %q", seen, want)
	}
	if err := RemoveAll(t.Context(), root); !errors.Is(err, unix.EBUSY) {
		t.Errorf("removing a tree with a mount gave %v, want EBUSY", err)
	}
	must(t, unix.Unmount(root+"/a/mounted", 0))
	must(t, RemoveAll(t.Context(), root))
	must(t, unix.Access(outside+"/precious", unix.F_OK))
	if unix.Access(root, unix.F_OK) == nil {
		t.Error("the tree is still there")
	}
}

func TestADeepTreeTakesFewDescriptors(t *testing.T) {
	const depth = 20_000
	memory := testenv.Dir(t) // A disk would take far longer.
	must(t, unix.Mount("tmpfs", memory, "tmpfs", 0, ""))
	defer func() { must(t, unix.Unmount(memory, 0)) }()
	root := filepath.Join(memory, "root")
	must(t, os.Mkdir(root, 0o755))
	dir, err := unix.Open(root, unix.O_PATH, 0)
	must(t, err)
	for range depth {
		must(t, unix.Mkdirat(dir, "d", 0o755))
		child, err := unix.Openat(dir, "d", unix.O_PATH, 0)
		must(t, errors.Join(err, unix.Close(dir)))
		dir = child
	}
	must(t, unix.Close(dir))

	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: limit.Max}))
	defer func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	visits := 0
	must(t, walk(t.Context(), t, root, func(Entry) { visits++ }))
	if visits != depth {
		t.Errorf("visited %d directories, want %d", visits, depth)
	}
	must(t, RemoveAll(t.Context(), root))
}

func TestADirectoryThatIsMovedDoesNotLeadTheWalkAway(t *testing.T) {
	root, outside := testenv.Dir(t), testenv.Dir(t)
	makeFiles(t, root, "a/x/file", "a/y/file", "b/file")
	makeFiles(t, outside, "x/bait", "y/bait")
	var files []string
	moved := false
	must(t, walk(t.Context(), t, root, func(entry Entry) {
		if entry.Type.IsRegular() {
			files = append(files, entry.Path())
		}
		if !moved && filepath.Dir(filepath.Dir(entry.Path())) == "a" {
			moved = true
			must(t, os.Rename(filepath.Join(root, filepath.Dir(entry.Path())), outside+"/moved"))
		}
	}))
	slices.Sort(files)
	if want := []string{"a/x/file", "a/y/file", "b/file"}; !slices.Equal(files, want) {
		t.Errorf("visited %q, want %q", files, want)
	}
}

func TestAWalkEndsWithItsContext(t *testing.T) {
	root := testenv.Dir(t)
	makeFiles(t, root, "a/file", "b/file")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	visits := 0
	err := walk(ctx, t, root, func(Entry) {
		visits++
		cancel()
	})
	if !errors.Is(err, context.Canceled) || visits != 1 {
		t.Errorf("got %v after %d visits, want it cancelled after one", err, visits)
	}
}
