package config

import (
	"errors"
	"fmt"
	"strings"

	"thimble/internal/textfile"
)

const maxKeyFileBytes = 1 << 20

// readKeyFile reads one key a line. It skips blank lines and comments.
func readKeyFile(path string) ([]string, error) {
	content, err := textfile.Read(path, maxKeyFileBytes)
	if err != nil {
		return nil, err
	}
	var keys []string
	for i, line := range strings.Split(content, "\n") {
		words := strings.Fields(strings.TrimPrefix(line, "\ufeff")) // joined files have a mark on later lines too
		switch {
		case len(words) == 0 || strings.HasPrefix(words[0], "#"):
		case len(words) > 1 && !strings.HasPrefix(words[1], "#"), !sendable(words[0]):
			return nil, fmt.Errorf("%s, line %d: %w; write one key a line, and start a comment with #", path, i+1, errKeyShape)
		default:
			keys = append(keys, words[0])
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s holds no key, which would leave the server open; write one key a line", path)
	}
	return keys, nil
}

var errKeyShape = errors.New("a key must be printable ASCII with no spaces")

// sendable reports whether every client can put the key in a header.
func sendable(key string) bool {
	return !strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' })
}

func keyList(value string) ([]string, error) {
	keys, err := commaList(value)
	for _, key := range keys {
		if !sendable(key) {
			return nil, errKeyShape
		}
	}
	return keys, err
}
