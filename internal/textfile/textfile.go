// Package textfile reads text as people really save it.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read is Decode of a file.
func Read(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Decode(file, path, limit)
}

// Decode drops a byte order mark, takes the UTF-16 that PowerShell writes, and ends lines with \n alone.
func Decode(r io.Reader, name string, limit int) (string, error) {
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(content) > limit {
		return "", fmt.Errorf("%s is larger than the limit of %d MiB", name, limit>>20)
	}
	return newlines.Replace(string(content)), nil
}
