package storage

import (
	"encoding/json"
	"slices"
)

// Digest stands for the arguments of a call, so that a repeat can be told from a call
// that asks for something else under the same name. It is empty where none was
// stored, as in a volume from before there were digests.
type Digest string

// DigestOf returns the digest of some words, in any order.
func DigestOf(words ...string) Digest {
	text, _ := json.Marshal(slices.Sorted(slices.Values(words))) // Strings always encode.
	return Digest(hashName("", string(text)))
}

func (d Digest) differs(other Digest) bool { return d != "" && d != other }

// kind is the digest of whether the access is to a raw device.
func (a Access) kind() Digest {
	if a.Block {
		return DigestOf("block")
	}
	return DigestOf("mount")
}
