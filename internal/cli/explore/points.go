package explore

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/faultcsi/faultcsi/internal/cli/timeline"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// mostRepeats keeps a loop in the command from multiplying the trials.
const mostRepeats = 3

// point is a distinct call of a command, described so that it can be found in another run.
type point struct {
	rpc faults.RPC
	// claims is the claim's name, with a star for each part that the next run will not repeat.
	claims string
	// nth counts, from 1, the points with this call and claim. skip is how many such calls, retries too, came before.
	nth, skip int
}

func (p point) String() string {
	if p.nth > 1 {
		return fmt.Sprintf("the %s %s of pvc/%s", humanize.Ordinal(p.nth), p.rpc, p.claims)
	}
	return fmt.Sprintf("%s of pvc/%s", p.rpc, p.claims)
}

// pointsIn returns the distinct calls that changed something.
// A call that follows one of its own kind on a volume is taken for a retry.
func pointsIn(calls []timeline.Call, namespace string) (points []point) {
	type callsOf struct {
		volume string
		rpc    faults.RPC
	}
	made, distinct, last := map[callsOf]int{}, map[callsOf]int{}, map[string]timeline.Call{}
	for _, call := range calls {
		claim, isClaim := strings.CutPrefix(call.Target, "pvc/")
		if !isClaim || !call.RPC.Changes() {
			continue
		}
		// The driver counts for each volume, so a claim that is made again starts afresh.
		volume := claim + "/" + call.VolumeName
		key, previous := callsOf{volume, call.RPC}, last[volume]
		if previous.RPC != call.RPC || previous.Path != call.Path {
			distinct[key]++
			p := point{call.RPC, namePattern(claim, namespace), distinct[key], made[key]}
			known := slices.ContainsFunc(points, func(q point) bool { return q.rpc == p.rpc && q.claims == p.claims && q.nth == p.nth })
			if !known && p.nth <= mostRepeats {
				points = append(points, p)
			}
		}
		made[key]++
		last[volume] = call
	}
	return points
}

var (
	namePart = regexp.MustCompile(`[a-z0-9]+`)
	// generated matches Kubernetes' random suffixes, which have no vowels, and times and hashes.
	generated = regexp.MustCompile(`^[bcdfghjklmnpqrstvwxz2456789]{5,}$|\d{3}|\d[a-z]+\d|\d[a-z]{3}|^[0-9a-f]{4,}$`)
	starRuns  = regexp.MustCompile(`\*([-.]\*)+`)
)

// namePattern errs on the side of a star, which at worst strikes a similar claim too.
func namePattern(claim, namespace string) string {
	pattern := namePart.ReplaceAllStringFunc(strings.ReplaceAll(claim, namespace, "*"), func(part string) string {
		if generated.MatchString(part) {
			return "*"
		}
		return part
	})
	return starRuns.ReplaceAllString(pattern, "*")
}

// ChooseCalls reads the names of CSI calls, which may be globs, in any case.
func ChooseCalls(patterns []string) (calls []faults.RPC, _ error) {
	changing := slices.DeleteFunc(faults.RPCs(), func(call faults.RPC) bool { return !call.Changes() })
	for _, pattern := range patterns {
		matching := slices.DeleteFunc(slices.Clone(changing), func(call faults.RPC) bool {
			glob, name := strings.ToLower(strings.TrimSpace(pattern)), strings.ToLower(string(call))
			matched, _ := path.Match(glob, name)
			return !matched && glob+"volume" != name // as rpc= takes NodeStage
		})
		if len(matching) == 0 {
			return nil, fmt.Errorf("%q matches none of the calls %v", pattern, changing)
		}
		calls = append(calls, matching...)
	}
	return calls, nil
}
