package chat

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"log/slog"
	"os"

	"thimble/internal/state"
)

// A file of splits is this line, and then for each a key, a count and that many tokens, as little-endian 32-bit numbers.
const splitsHeader = "thimble splits 1\n"

// Keep reads the splits of an earlier run from a file, and adds new ones to it, so that they last as the cache on disk does.
func (s *Splits) Keep(path string) error {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	const start = len(splitKey{}) + 4
	for data, known := bytes.CutPrefix(data, []byte(splitsHeader)); known && len(data) >= start; {
		count := int(binary.LittleEndian.Uint32(data[start-4:]))
		if count > (len(data)-start)/4 {
			break // a write was cut short
		}
		kept := split{splitKey(data), make([]int32, count)}
		_, _ = binary.Decode(data[start:], binary.LittleEndian, kept.tokens) // the length was checked
		s.known.Put(kept.key, kept.tokens, kept.cost())
		data = data[start+4*count:]
	}
	// The first new split rewrites the file, which drops a damaged end.
	s.path, s.written = path, 2*mostSplitTokens
	return nil
}

func (s split) appendTo(data []byte) []byte {
	return appendTokens(binary.LittleEndian.AppendUint32(append(data, s.key[:]...), uint32(len(s.tokens))), s.tokens)
}

func (s *Splits) record(kept split) {
	if s.path == "" {
		return
	}
	if s.written += kept.cost(); s.written < 2*mostSplitTokens && appendToFile(s.path, kept.appendTo(nil)) == nil {
		return
	}
	data := []byte(splitsHeader)
	for key, tokens := range s.known.All() {
		data = split{key, tokens}.appendTo(data)
	}
	s.written = s.known.Cost()
	if err := state.WriteAtomically(s.path, func(file *os.File) error { _, err := file.Write(data); return err }); err != nil {
		slog.Warn("the tokens of replies cannot be saved, so a restart may recompute them", "error", err)
		s.path = ""
	}
}

func appendToFile(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
