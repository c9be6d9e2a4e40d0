package faults

import (
	"cmp"
	"slices"
)

// Extent is a run of bytes on a volume's device.
type Extent struct{ Offset, Length int64 }

// End returns the offset of the first byte past the extent.
func (e Extent) End() int64 { return e.Offset + e.Length }

// Extents is a set of bytes. Its extents are in order, and none is empty or touches the next.
type Extents []Extent

// MergeExtents returns the set of the bytes that any of the extents has.
func MergeExtents(extents ...Extent) Extents {
	var merged Extents
	for _, e := range slices.SortedFunc(slices.Values(extents), func(a, b Extent) int { return cmp.Compare(a.Offset, b.Offset) }) {
		if last := len(merged) - 1; last >= 0 && e.Offset <= merged[last].End() {
			merged[last].Length = max(merged[last].End(), e.End()) - merged[last].Offset
		} else if e.Length > 0 {
			merged = append(merged, e)
		}
	}
	return merged
}

// from drops the extents that end at or before an offset.
func (s Extents) from(offset int64) Extents {
	first, _ := slices.BinarySearchFunc(s, offset, func(e Extent, offset int64) int { return cmp.Compare(e.End()-1, offset) })
	return s[first:]
}

// Overlap reports whether the set has any byte of an extent. It allocates nothing.
func (s Extents) Overlap(e Extent) bool {
	rest := s.from(e.Offset)
	return len(rest) > 0 && max(rest[0].Offset, e.Offset) < e.End()
}

// Within returns the bytes of an extent that the set has.
func (s Extents) Within(e Extent) Extents {
	var parts Extents
	for _, own := range s.from(e.Offset) {
		start, end := max(own.Offset, e.Offset), min(own.End(), e.End())
		if start >= end {
			break
		}
		parts = append(parts, Extent{start, end - start})
	}
	return parts
}

// Gaps returns the bytes of an extent that the set lacks.
func (s Extents) Gaps(e Extent) Extents {
	var gaps Extents
	start := e.Offset
	for _, part := range append(s.Within(e), Extent{Offset: e.End()}) {
		if part.Offset > start {
			gaps = append(gaps, Extent{start, part.Offset - start})
		}
		start = part.End()
	}
	return gaps
}
