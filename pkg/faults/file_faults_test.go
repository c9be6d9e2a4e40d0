package faults

import (
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func oneFileRule(text string) (Rule, error) {
	rules, err := Parse(text)
	if err != nil {
		return Rule{}, err
	}
	return rules[0], rules[0].CheckSource(FromClaim)
}

func TestFileRulesChooseOperations(t *testing.T) {
	for _, c := range []struct {
		rule, paths string
		req         FileRequest
		want        bool
	}{
		{"io-error", "a", FileRequest{Op: OpStat}, true},
		{"io-error", ".", FileRequest{Op: OpReaddir}, true},
		{"io-error", ".", FileRequest{Op: OpStat}, false},
		{"io-error path=*", ".", FileRequest{Op: OpStatfs}, false},
		{"io-error path=/", ".", FileRequest{Op: OpStatfs}, true},
		{"io-error op=statfs", ".", FileRequest{Op: OpStatfs}, true},
		{"io-error op=read,write", "a", FileRequest{Op: OpFsync}, false},
		{"io-error op=open", "a", FileRequest{Op: OpCreate, Opens: true}, true},
		{"io-error op=open", "a", FileRequest{Op: OpCreate}, false},
		{"hung-io path=*.wal", "a/b/1.wal", FileRequest{Op: OpWrite}, true},
		{"hung-io path=b/*.wal", "a/b/1.wal", FileRequest{Op: OpWrite}, false},
		{"hung-io path=final", "draft final", FileRequest{Op: OpRename}, true},
		{"slow-io", "a", FileRequest{Op: OpOpen}, true},
		{"slow-io rate=1Mi", "a", FileRequest{Op: OpOpen}, false},
		{"slow-io rate=1Mi", "a", FileRequest{Op: OpRead, Size: 1}, true},
		{"bad-read", "a", FileRequest{Op: OpRead}, false},
		{"torn-write", "a", FileRequest{Op: OpWrite, Size: 1}, false},
		{"torn-write", "a", FileRequest{Op: OpWrite, Size: 2}, true},
		{"wrong-attributes uid=1", ".", FileRequest{Op: OpStat}, false},
		{"wrong-attributes uid=1 path=.", ".", FileRequest{Op: OpStat}, true},
	} {
		rule, err := oneFileRule(c.rule)
		if err != nil {
			t.Fatal(err)
		}
		if got := rule.Narrow(rule.Fault.File.On(rule), strings.Fields(c.paths)).Include(c.req); got != c.want {
			t.Errorf("%s on %s, %+v: got %v, want %v", c.rule, c.paths, c.req, got, c.want)
		}
	}
}

func TestFileRulesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"io-error errno=eopnotsupp op=LINK":                "io-error errno=ENOTSUP op=link",
		"io-error errno=28":                                "io-error errno=ENOSPC",
		"io-error errno=EACCESS":                           `did you mean "EACCES"`,
		"io-error errno=ENOSYS":                            "use ENOTSUP",
		"io-error op=sync":                                 `did you mean "fsync"`,
		"slow-io rate=1MiB/s":                              "slow-io rate=1Mi",
		"slow-io rate=0":                                   "not a rate",
		"wrong-attributes":                                 "needs something to lie about",
		"wrong-attributes mode=644 mtime=0":                "wrong-attributes mode=0644 mtime=1970-01-01T00:00:00Z",
		"wrong-attributes mtime=2030-01-31":                "mtime=2030-01-31T00:00:00Z",
		"wrong-attributes mtime=2030-01-31t13:00:00+01:00": "mtime=2030-01-31T12:00:00Z",
		"wrong-attributes mtime=1960-01-01":                "from 1970 on",
		"wrong-attributes mode=888":                        "not an octal mode",
		"wrong-attributes uid=root":                        "not a numeric ID",
	} {
		var got string
		if rule, err := oneFileRule(text); err != nil {
			got = err.Error()
		} else {
			got = rule.String()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q in it", text, got, want)
		}
	}
}

func TestErrnoNumbersAreLinuxs(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems number them differently")
	}
	for _, e := range errnos() {
		if got, err := errnoKind.parse(unix.ErrnoName(syscall.Errno(e))); got != e {
			t.Errorf("%v is %d here and %d on Linux (%v)", e, e, got, err)
		}
	}
}

func TestPaceQueuesTransfersAndSavesNoIdleTime(t *testing.T) {
	var pace Pace
	start := time.Now()
	first, second := pace.reserve(start, time.Second), pace.reserve(start, time.Second)
	if gap := second.Sub(first); gap != time.Second {
		t.Errorf("the second transfer ends %v after the first, want 1s", gap)
	}
	if got := pace.reserve(start.Add(time.Hour), time.Second); got != first.Add(time.Hour) {
		t.Errorf("after an idle hour a transfer ends at %v, want %v", got, first.Add(time.Hour))
	}
}
