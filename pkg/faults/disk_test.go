package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// bitsOf is the model of a set of the first 64 bytes.
func bitsOf(extents ...Extent) (bits uint64) {
	for _, e := range extents {
		bits |= (1<<e.Length - 1) << e.Offset
	}
	return bits
}

func TestExtentsAreASetOfBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	draw := func() Extent { return Extent{random.Int64N(48), random.Int64N(12)} }
	for range 5000 {
		var drawn []Extent
		for range random.IntN(6) {
			drawn = append(drawn, draw())
		}
		set, request := MergeExtents(drawn...), draw()
		has, asked := bitsOf(drawn...), bitsOf(request)
		for i, e := range set {
			if e.Length == 0 || i > 0 && set[i-1].End() >= e.Offset {
				t.Fatalf("%v was merged into %v", drawn, set)
			}
		}
		if bitsOf(set...) != has || set.Overlap(request) != (has&asked != 0) ||
			bitsOf(set.Within(request)...) != has&asked || bitsOf(set.Gaps(request)...) != asked&^has {
			t.Fatalf("%v is %v, and of %v it has %v and lacks %v", drawn, set, request, set.Within(request), set.Gaps(request))
		}
	}
}

func TestTheRequestsThatADiskRuleStrikes(t *testing.T) {
	for text, want := range map[string][]DiskOp{
		"disk-error":                  {DiskRead, DiskWrite, DiskFlush},
		"disk-error bytes=4Ki":        {DiskRead, DiskWrite},
		"hung-disk op=fsync":          {DiskFlush},
		"slow-disk":                   {DiskRead, DiskWrite, DiskFlush},
		"slow-disk iops=100":          {DiskRead, DiskWrite},
		"slow-disk rate=1Mi time=1ms": {DiskRead, DiskWrite, DiskFlush},
		// These are refused.
		"bit-rot":                      nil,
		"disk-error op=flush offset=0": nil,
		"disk-error path=a offset=0":   nil,
		"lost-writes bytes=0":          nil,
		"slow-disk op=flush iops=100":  nil,
		"slow-disk time=0s":            nil,
	} {
		rule, err := ParseStored(text)
		if err != nil {
			t.Fatal(err)
		}
		refusal := rule.CheckSource(FromClaim)
		if got := rule.Fault.Disk.On(rule); (refusal != nil) != (want == nil) || refusal == nil && !slices.Equal(got, want) {
			t.Errorf("%s strikes %v, want %v; its refusal is %v", text, got, want, refusal)
		}
	}
}
