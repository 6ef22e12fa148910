package payload

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"pgregory.net/rapid"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
	_ "flotilla.dev/flotilla/test/seeded"
)

var testKey = Key{1}

// line is the least that stands for an object.
const line = `{"kind":"A"}` + "\t{}\n"

// shelf serves sealed chunks, so that tests can damage them.
type shelf struct {
	corev1client.SecretInterface
	sealed    map[string][]byte
	coldCache bool
	gets      int
}

func (s *shelf) Get(_ context.Context, name string, opts metav1.GetOptions) (*corev1.Secret, error) {
	s.gets++
	sealed, found := s.sealed[name]
	if !found || s.coldCache && opts.ResourceVersion == "0" {
		return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
	}
	return &corev1.Secret{Data: map[string][]byte{secretKey: sealed}}, nil
}

func shelve(t rapid.TB, layout *Layout) *shelf {
	s := &shelf{sealed: map[string][]byte{}}
	for i, chunk := range layout.Chunks {
		sealed, err := layout.Seal(i)
		if err != nil || len(sealed) > corev1.MaxSecretSize {
			t.Fatalf("Seal(%d) = %d bytes, %v", i, len(sealed), err)
		}
		s.sealed[chunk.Name] = sealed
	}
	return s
}

// noise is an object that no compressor can shrink. The format does not look inside objects.
func noise(name string, size int, seed byte) manifest.Manifest {
	text := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(append([]byte(name), seed))).Read(text)
	text = bytes.ReplaceAll(text, []byte{'\n'}, []byte{'\t'})
	return manifest.Manifest{Kind: "ConfigMap", Namespace: "shop", Name: name, Version: "v1", JSON: text, Digest: sha256.Sum256(text)}
}

func split(manifests ...manifest.Manifest) *Layout { return testKey.Split(manifest.NewSet(manifests)) }

func sameManifests(a, b []manifest.Manifest) bool {
	return cmp.Equal(a, b, cmp.Comparer(bytes.Equal))
}

func TestRoundTrip(t *testing.T) {
	sizes := rapid.OneOf(rapid.IntRange(0, 2000), rapid.IntRange(0, 100<<10), rapid.IntRange(0, 9000),
		rapid.SampledFrom([]int{maxChunkText - 500, maxChunkText, 2*maxChunkText + 1}))
	rapid.Check(t, func(t *rapid.T) {
		var want []manifest.Manifest
		for i, size := range rapid.SliceOfN(sizes, 0, 6).Draw(t, "sizes") {
			m := noise(fmt.Sprint(i, "\t\n<", rapid.String().Draw(t, "name")), size, 0)
			if rapid.Bool().Draw(t, "enveloped") {
				m.Envelope = &placement.EnvelopeIdentifier{Name: rapid.String().Draw(t, "envelope"), Namespace: "shop", Type: placement.EnvelopeKind}
			}
			want = append(want, m)
		}
		layout := split(want...)
		got, err := Fetch(context.Background(), shelve(t, layout), testKey.Chunks(layout.Names()), nil)
		if err != nil || !sameManifests(want, got.Manifests) {
			t.Fatalf("Fetch() returned other manifests, or failed: %v", err)
		}
	})
}

func TestAnEditLeavesOtherChunksAlone(t *testing.T) {
	var base []manifest.Manifest
	for i := range 600 {
		base = append(base, noise(fmt.Sprint(i), 10<<10, 0))
	}
	before := split(base...)
	if len(before.Chunks) < 15 {
		t.Fatalf("got %d chunks, want many", len(before.Chunks))
	}
	for i := range base {
		for edit, edited := range map[string][]manifest.Manifest{
			"change": slices.Replace(slices.Clone(base), i, i+1, noise(base[i].Name, 12<<10, 1)),
			"remove": slices.Delete(slices.Clone(base), i, i+1),
			"insert": slices.Insert(slices.Clone(base), i, noise(fmt.Sprint("new", i), 10<<10, 0)),
		} {
			if fresh := sets.New(split(edited...).Names()...).Delete(before.Names()...); fresh.Len() > 3 {
				t.Errorf("%s at %d makes %d new chunks", edit, i, fresh.Len())
			}
		}
	}
}

func TestFetchAsksOnlyForWhatItLacks(t *testing.T) {
	large := noise("large", maxChunkText+1, 0)
	first, second := split(large, noise("small", 9, 0)), split(large, noise("small", 9, 1))
	cold := shelve(t, first)
	cold.coldCache = true
	previous, err := Fetch(t.Context(), cold, first.Chunks, nil)
	if err != nil {
		t.Fatal(err)
	}
	warm := shelve(t, second)
	got, err := Fetch(t.Context(), warm, second.Chunks, previous)
	if err != nil || warm.gets != 1 || !sameManifests(got.Manifests, []manifest.Manifest{large, noise("small", 9, 1)}) {
		t.Errorf("Fetch() made %d requests, want 1 and the new content; error: %v", warm.gets, err)
	}
}

func TestFetchOpensAllOrNothing(t *testing.T) {
	layout := split(noise("small", 9, 0), noise("large", maxChunkText+1, 0))
	names := layout.Names()
	sealText := func(text []byte) []byte {
		sealed, err := seal(layout.Chunks[0], text)
		if err != nil {
			t.Fatal(err)
		}
		return sealed
	}
	tests := map[string]struct {
		damage  func(sealed map[string][]byte)
		chunks  []delivery.Chunk
		wantErr error
	}{
		"missing":             {damage: func(s map[string][]byte) { delete(s, names[2]) }, wantErr: ErrMissing},
		"empty":               {damage: func(s map[string][]byte) { s[names[1]] = nil }, wantErr: ErrDamaged},
		"a flipped bit":       {damage: func(s map[string][]byte) { s[names[1]][99] ^= 1 }, wantErr: ErrDamaged},
		"truncated":           {damage: func(s map[string][]byte) { s[names[1]] = s[names[1]][:5] }, wantErr: ErrDamaged},
		"swapped":             {damage: func(s map[string][]byte) { s[names[1]], s[names[2]] = s[names[2]], s[names[1]] }, wantErr: ErrDamaged},
		"not manifests":       {damage: func(s map[string][]byte) { s[names[0]] = sealText([]byte("hello\n")) }, wantErr: ErrDamaged},
		"no identity":         {damage: func(s map[string][]byte) { s[names[0]] = sealText([]byte("{}\t{}\n")) }, wantErr: ErrDamaged},
		"expands too far":     {damage: func(s map[string][]byte) { s[names[0]] = sealText(bytes.Repeat([]byte(line), 1<<20)) }, wantErr: ErrDamaged},
		"another hub's keys":  {chunks: Key{2}.Chunks(names), wantErr: ErrDamaged},
		"no key":              {chunks: []delivery.Chunk{{Name: names[0]}}, wantErr: ErrDamaged},
		"the last piece cut":  {chunks: layout.Chunks[:2], wantErr: ErrDamaged},
		"the first piece cut": {chunks: layout.Chunks[2:], wantErr: ErrDamaged},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			s := shelve(t, layout)
			if tc.damage != nil {
				tc.damage(s.sealed)
				tc.chunks = layout.Chunks
			}
			if got, err := Fetch(t.Context(), s, tc.chunks, nil); got != nil || !errors.Is(err, tc.wantErr) {
				t.Errorf("Fetch() error = %v, want %v and no content", err, tc.wantErr)
			}
		})
	}
	t.Run("a newer format", func(t *testing.T) {
		s := shelve(t, layout)
		s.sealed[names[0]][0]++
		// It must not count as damage, for which the hub gives a snapshot up.
		if _, err := Fetch(t.Context(), s, layout.Chunks, nil); err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "upgrade the agent") {
			t.Errorf("Fetch() error = %v, want advice to upgrade", err)
		}
	})
}

func TestFetchRefusesBeforeItHoldsTooMuch(t *testing.T) {
	chunk := testKey.Chunks([]string{"a"})
	// streamed does not declare its size, so that only expanding it can tell.
	streamed := func(text string, times int) []byte {
		var compressed bytes.Buffer
		w, _ := zstd.NewWriter(&compressed, zstd.WithWindowSize(512<<10), zstd.WithEncoderLevel(zstd.SpeedFastest))
		for range times {
			_, _ = io.WriteString(w, text)
		}
		aead, err := newCipher(chunk[0].Key)
		if err = errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
		return aead.Seal([]byte{formatVersion}, nil, compressed.Bytes(), authenticatedData(chunk[0]))
	}
	large, err := seal(chunk[0], []byte(line[:len(line)-1]+strings.Repeat(" ", 700<<10)+"\n"))
	if err != nil {
		t.Fatal(err)
	}
	tests := map[string]struct {
		sealed       []byte
		chunks       int
		wantErr      error
		maxAllocated uint64
	}{
		"a chunk that expands to 256 MiB": {streamed(strings.Repeat(line, 1<<16), 256), 1, ErrDamaged, 16 << 20},
		"400 million objects":             {streamed(line, 40_000), 10_000, errTooLarge, 512 << 20},
		"7 GiB":                           {large, 10_000, errTooLarge, maxText * 5 / 4},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := Fetch(t.Context(), &shelf{sealed: map[string][]byte{"a": tc.sealed}}, slices.Repeat(chunk, tc.chunks), nil)
			runtime.ReadMemStats(&after)
			if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, tc.wantErr) || allocated > tc.maxAllocated {
				t.Errorf("Fetch() error = %v after allocating %d MiB, want %v", err, allocated>>20, tc.wantErr)
			}
		})
	}
}

func TestNamesAndHashesAreKeyed(t *testing.T) {
	set := manifest.NewSet([]manifest.Manifest{noise("password", 40, 0)})
	seen := sets.New(hex.EncodeToString(set.Sum[:16]))
	for _, key := range []Key{testKey, {2}} {
		chunk := key.Split(set).Chunks[0]
		seen.Insert(key.Revision(set), chunk.Name, hex.EncodeToString(chunk.Key[:16]))
	}
	if seen.Len() != 7 {
		t.Errorf("got %v, want seven different values", sets.List(seen))
	}
	for _, sealed := range shelve(t, testKey.Split(set)).sealed {
		if bytes.Contains(sealed, set.Manifests[0].JSON) || bytes.Contains(sealed, []byte("password")) {
			t.Error("a chunk shows its content")
		}
	}
}

func TestContentsWithOneSumShareNoChunk(t *testing.T) {
	with := func(name string, digest byte) manifest.Manifest {
		m := noise(name, 2, 0)
		m.Digest = [32]byte{digest}
		return m
	}
	if ours, theirs := split(with("a", 1), with("b", 4)).Names(), split(with("a", 2), with("b", 3)).Names(); slices.Equal(ours, theirs) {
		t.Errorf("both are stored as %v", ours)
	}
}

// Hubs hold chunks like this one, so it must open for good.
const (
	format1Name   = "1ad8cd7b96b8f133155713082b574882"
	format1Sealed = "0174a06e11f8b7208e8d64164963e94f012af01c32be64378e011b8b67f749af39379a27ca075cfaa435e7d16f6c27cae55b42c8418a25bd5d0da165" +
		"f4a2933300229f1872bb58dceea9bd2c98a6422601b1195b27610a0c04fde3214f36fee93eebea318ffa35117d18d5880fb8b1ed89a36d904b1a723c" +
		"7b9a3b232605364bed800c0a665a2cb21f9794c7cc8c91aed52394538c8192d237b29cb760887908a53464c9352873b1527bf757"
)

func format1(t testing.TB) []byte {
	sealed, err := hex.DecodeString(format1Sealed)
	if err != nil {
		t.Fatal(err)
	}
	return sealed
}

func fixture() []manifest.Manifest {
	text := []byte(`{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web","namespace":"shop"}}`)
	return []manifest.Manifest{{
		Group: "apps", Kind: "Deployment", Namespace: "shop", Name: "web", Version: "v1", JSON: text, Digest: sha256.Sum256(text),
		Envelope: &placement.EnvelopeIdentifier{Name: "all", Namespace: "shop", Type: placement.EnvelopeKind},
	}}
}

func TestFormat1(t *testing.T) {
	got, err := Fetch(t.Context(), &shelf{sealed: map[string][]byte{format1Name: format1(t)}}, testKey.Chunks([]string{format1Name}), nil)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(fixture(), got.Manifests); diff != "" {
		t.Errorf("manifests (-want +got):\n%s", diff)
	}
	// Were these to change, an upgrade would store and roll out everything again.
	set := manifest.NewSet(fixture())
	if diff := cmp.Diff([]string{format1Name, "df4d6820af45fa6768791f4aed1cda8c"}, append(testKey.Split(set).Names(), testKey.Revision(set))); diff != "" {
		t.Errorf("name and revision (-want +got):\n%s", diff)
	}
}

func FuzzFetch(f *testing.F) {
	sealed := format1(f)
	for _, seed := range [][]byte{nil, sealed, sealed[:20], {2, 0}, []byte(line), []byte(line[:len(line)-1]), []byte("null\t{}\n"), []byte("\n"), []byte("[\t\n")} {
		f.Add(seed)
	}
	chunks := testKey.Chunks([]string{format1Name})
	f.Fuzz(func(t *testing.T, data []byte) {
		open := func(sealed []byte) (*Opened, error) {
			return Fetch(t.Context(), &shelf{sealed: map[string][]byte{format1Name: sealed}}, chunks, nil)
		}
		if got, err := open(data); err == nil && !sameManifests(got.Manifests, fixture()) {
			t.Fatal("a forged chunk opened")
		}
		resealed, err := seal(chunks[0], data)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := open(resealed); err == nil && len(got.Manifests) != len(slices.Collect(bytes.Lines(data))) {
			t.Fatal("a line was dropped")
		} else if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatalf("Fetch() error = %v, want damage", err)
		}
	})
}
