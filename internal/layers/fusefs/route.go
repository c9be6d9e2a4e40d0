//go:build linux

package fusefs

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/poll"
)

// route is the way that an open file's data takes, which is fixed when it is opened.
//
// Past the kernel's cache, each read and write is one request, and so is one chance
// for the rules. Through it, reads are far faster, and cached.go makes each one
// chance too; but a write can arrive in pieces.
type route int

const (
	uncachedReader route = iota
	uncachedWriter
	cached
	routes
)

func (r route) openFlags() uint32 {
	if r == cached {
		return 0
	}
	return fuse.FOPEN_DIRECT_IO | fuse.FOPEN_PARALLEL_DIRECT_WRITES
}

// users counts a node's open files by their route.
type users struct {
	mu    sync.Mutex
	count [routes]int
	// closing are the cached ones that have been closed, and when. The last close
	// of each is followed by its release.
	closing map[*file]time.Time
}

// join chooses the cache for a file that is opened only to be read, if no rule can
// strike its reads. A write past the cache can leave an old page in it, so cached
// files and uncached writers are never open together: whichever came first decides.
func (u *users) join(flags uint32, mayCache, canBypassCache bool) route {
	writes := flags&unix.O_ACCMODE != unix.O_RDONLY
	if writes && canBypassCache {
		poll.Within(poll.Briefly, u.noReleaseIsDue)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	chosen := uncachedReader
	switch {
	case !canBypassCache, writes && u.count[cached] > 0:
		chosen = cached
	case writes:
		chosen = uncachedWriter
	case mayCache && flags&unix.O_DIRECT == 0 && u.count[uncachedWriter] == 0:
		chosen = cached
	}
	u.count[chosen]++
	return chosen
}

// noReleaseIsDue keeps a reader that has just left from deciding a writer's route.
func (u *users) noReleaseIsDue() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, at := range u.closing {
		if time.Since(at) < releaseDelay {
			return false
		}
	}
	return true
}

func (u *users) noteClose(f *file) {
	if f.route != cached {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closing == nil {
		u.closing = map[*file]time.Time{}
	}
	u.closing[f] = time.Now()
}

func (u *users) leave(f *file) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count[f.route]--
	delete(u.closing, f)
}
