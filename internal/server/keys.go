package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

// keyring holds the keys' digests, so that a comparison takes the same time whatever a key's length.
type keyring [][sha256.Size]byte

func newKeyring(keys []string) keyring {
	ring := make(keyring, len(keys))
	for i, key := range keys {
		ring[i] = sha256.Sum256([]byte(key))
	}
	return ring
}

// admits reports whether either header holds a key; some clients fill the other with a placeholder.
func (ring keyring) admits(header http.Header) bool {
	bearer := header.Get("Authorization")
	if scheme, rest, ok := strings.Cut(bearer, " "); ok && strings.EqualFold(scheme, "Bearer") {
		bearer = strings.TrimSpace(rest)
	}
	matches := 0
	for _, offered := range []string{bearer, header.Get("X-Api-Key")} {
		digest := sha256.Sum256([]byte(offered))
		for _, key := range ring {
			matches |= subtle.ConstantTimeCompare(digest[:], key[:])
		}
	}
	return matches == 1 || len(ring) == 0
}
