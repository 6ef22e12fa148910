package payload

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/manifest"
)

// KeySecret is the name of the Secret, in the hub agent's namespace, that holds the Key.
const KeySecret = "flotilla-sealing-key"

// Key is the hub's secret. Chunk names, chunk keys and revisions all derive from
// it, so that none of them lets a reader test a guess at the content.
type Key [32]byte

// LoadKey reads the hub's key, and makes it if there is none.
func LoadKey(ctx context.Context, secrets corev1client.SecretInterface) (Key, error) {
	secret, err := secrets.Get(ctx, KeySecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = secrets.Create(ctx, &corev1.Secret{
			Name:      KeySecret,
			Immutable: new(true),
			Data:      map[string][]byte{"key": []byte(rand.Text() + rand.Text())},
		}, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) { // another replica was first
			return LoadKey(ctx, secrets)
		}
	}
	if err != nil {
		return Key{}, fmt.Errorf("loading the sealing key: %w", err)
	}
	return KeyIn(secret)
}

// KeyIn returns the key that the Secret named KeySecret holds.
func KeyIn(secret *corev1.Secret) (Key, error) {
	if len(secret.Data["key"]) < len(Key{}) {
		return Key{}, fmt.Errorf("the entry \"key\" of Secret %s has fewer than %d bytes: restore it, or delete it to get a new one", KeySecret, len(Key{}))
	}
	return sha256.Sum256(secret.Data["key"]), nil
}

func (k Key) derive(purpose string, from []byte) []byte {
	mac := hmac.New(sha256.New, k[:])
	mac.Write(append([]byte(purpose+"\x00"), from...))
	return mac.Sum(nil)
}

// Hash identifies content in 64 hex digits, however it is divided into sets.
func (k Key) Hash(sets ...*manifest.Set) string {
	var sum manifest.Sum
	for _, set := range sets {
		sum = sum.Add(set.Sum)
	}
	return hex.EncodeToString(k.derive("content", sum[:]))
}

// Revision identifies what one cluster gets.
func (k Key) Revision(sets ...*manifest.Set) string { return k.Hash(sets...)[:32] }

// Chunks adds the keys to the names of chunks.
func (k Key) Chunks(names []string) []delivery.Chunk {
	var chunks []delivery.Chunk
	for _, name := range names {
		chunks = append(chunks, delivery.Chunk{Name: name, Key: k.derive("chunk key", []byte(name))})
	}
	return chunks
}
