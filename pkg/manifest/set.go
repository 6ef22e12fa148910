package manifest

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
)

// The most that one cluster may get of one placement, once envelopes are opened and
// overrides applied. Both leave room above what a placement may select.
const (
	MaxObjects = 200_000
	MaxBytes   = 384 << 20
)

// Set is a list of manifests that clusters share. It is never changed once made.
type Set struct {
	Manifests []Manifest
	Sum       Sum
}

// NewSet keeps the manifests in the order given.
func NewSet(manifests []Manifest) *Set {
	set := &Set{Manifests: manifests}
	for _, m := range manifests {
		digest := m.Digest
		if e := m.Envelope; e != nil {
			digest = sha256.Sum256(append(digest[:], e.Namespace+"/"+e.Name...))
		}
		if m.Dependency {
			digest = sha256.Sum256(append(digest[:], "dependency"...))
		}
		set.Sum = set.Sum.Add(digest)
	}
	return set
}

// Sum identifies content. It adds up digests, so it does not depend on how the
// manifests are ordered or divided into sets. Like them, it must be keyed before it is shown.
type Sum [sha256.Size]byte

// Add returns the sum of both contents.
func (s Sum) Add(other Sum) Sum {
	var word, carry uint64
	for i := 0; i < len(s); i += 8 {
		word, carry = bits.Add64(binary.LittleEndian.Uint64(s[i:]), binary.LittleEndian.Uint64(other[i:]), carry)
		binary.LittleEndian.PutUint64(s[i:], word)
	}
	return s
}
