package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxKeyFileBytes = 1 << 20

// readKeyFile reads one key a line. It skips blank lines and comments, and takes UTF-16, which PowerShell writes.
func readKeyFile(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	content, err := io.ReadAll(io.LimitReader(decoded, maxKeyFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxKeyFileBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB; it should hold one key a line", path)
	}
	var keys []string
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content)), "\n") {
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
