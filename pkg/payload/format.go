// Package payload carries manifests from the hub to its members as sealed
// chunks, each stored once in an immutable Secret.
//
// Format 1. The plain text of a payload has one line for each manifest: its
// identity as JSON, a tab, and the object as JSON. The text is cut into chunks,
// and a chunk is the format byte, then the AES-256-GCM nonce and ciphertext of
// the zstd-compressed text, authenticated with the format byte and the chunk's name.
package payload

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/manifest"
)

// Namespace holds the chunks, and no other Secret. Members may get there, but not list.
const Namespace = "fleet-payloads"

const (
	formatVersion = 1
	secretType    = "flotilla.dev/chunk"
	secretKey     = "chunk"
	// maxChunkText fits in a Secret even if it does not compress.
	maxChunkText = 768 << 10
)

var (
	compressor = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithWindowSize(512<<10), zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderConcurrency(2), zstd.WithEncoderCRC(false))
	})
	decompressor = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxChunkText), zstd.WithDecoderConcurrency(1))
	})
)

func encode(manifests []manifest.Manifest) ([]byte, error) {
	var text []byte
	for _, m := range manifests {
		identity, err := json.Marshal(m)
		if err != nil {
			return nil, fmt.Errorf("encoding %s: %w", m.ID, err)
		}
		text = append(append(text, identity...), '\t')
		text = append(append(text, m.JSON...), '\n')
	}
	return text, nil
}

// decode reads whole lines. The manifests share the text's memory.
func decode(text []byte) ([]manifest.Manifest, error) {
	manifests := make([]manifest.Manifest, 0, bytes.Count(text, []byte{'\n'}))
	for line := range bytes.Lines(text) {
		var m manifest.Manifest
		identity, object, _ := bytes.Cut(line, []byte{'\t'})
		object, whole := bytes.CutSuffix(object, []byte{'\n'})
		if !whole || json.Unmarshal(identity, &m) != nil || m.Kind == "" {
			return nil, errors.New("the content is cut short or malformed")
		}
		m.JSON, m.Digest = object, sha256.Sum256(object)
		manifests = append(manifests, m)
	}
	return manifests, nil
}

func newCipher(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func authenticatedData(chunk delivery.Chunk) []byte {
	return append([]byte{formatVersion}, chunk.Name...)
}

func seal(chunk delivery.Chunk, text []byte) ([]byte, error) {
	zstdWriter, err := compressor()
	if err != nil {
		return nil, err
	}
	aead, err := newCipher(chunk.Key)
	if err != nil {
		return nil, err
	}
	return aead.Seal([]byte{formatVersion}, nil, zstdWriter.EncodeAll(text, nil), authenticatedData(chunk)), nil
}

func unseal(chunk delivery.Chunk, sealed []byte) ([]byte, error) {
	if len(sealed) == 0 {
		return nil, ErrDamaged
	}
	if sealed[0] != formatVersion {
		return nil, fmt.Errorf("it has format %d, and this agent reads format %d: upgrade the agent", sealed[0], formatVersion)
	}
	aead, err := newCipher(chunk.Key)
	if err != nil {
		return nil, ErrDamaged
	}
	compressed, err := aead.Open(nil, nil, sealed[1:], authenticatedData(chunk))
	if err != nil {
		return nil, ErrDamaged
	}
	zstdReader, err := decompressor()
	if err != nil {
		return nil, err
	}
	text, err := zstdReader.DecodeAll(compressed, nil)
	if err != nil {
		return nil, fmt.Errorf("%w: it does not expand to at most %d bytes", ErrDamaged, maxChunkText)
	}
	return text, nil
}
