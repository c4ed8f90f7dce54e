package state

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// CacheFolder is made inside the folder that the user names.
	CacheFolder                  = "thimble-cache"
	pageEnding, checkpointEnding = ".page", ".checkpoint"
	partialEnding                = ".partial"
	// partialPattern starts with a dot, as no slot file's name can.
	partialPattern = ".thimble-*" + partialEnding
)

// WriteAtomically makes a file that only its owner can read, and that appears whole or not at all.
func WriteAtomically(path string, write func(*os.File) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), partialPattern)
	if err != nil {
		return err
	}
	if err = errors.Join(write(file), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		os.Remove(file.Name())
	}
	return err
}

// sweep removes the unfinished files that a crash left. A young one may be another process's.
func sweep(folder, pattern string) {
	entries, _ := os.ReadDir(folder) // the next start tries again
	for _, entry := range entries {
		if unfinished, _ := filepath.Match(pattern, entry.Name()); unfinished {
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && time.Since(info.ModTime()) > time.Minute {
				os.Remove(filepath.Join(folder, entry.Name()))
			}
		}
	}
}

// Store is a folder with one record in each file. Other models' records count towards its size, and go first.
type Store struct {
	layout      Layout
	folder      string
	limit, used int64
	unusable    []fs.FileInfo // oldest first
}

// Open lists the records that fit the layout, from the least recently used.
func Open(parent string, layout Layout, limit int64, log *slog.Logger) (*Store, []Record, error) {
	s := &Store{layout: layout, folder: filepath.Join(parent, CacheFolder), limit: limit}
	files, err := s.list()
	if err != nil {
		return nil, nil, fmt.Errorf("cannot keep the prompt cache in %s: %w; choose another --slot-save-path", parent, err)
	}
	var records []Record
	skipped := map[string]int{}
	for _, file := range files {
		s.used += file.Size()
		if record, err := s.inspect(file); err == nil {
			records = append(records, record)
		} else {
			s.unusable = append(s.unusable, file)
			skipped[err.Error()]++
		}
	}
	for reason, count := range skipped {
		log.Warn("skipping files of the prompt cache", "folder", s.folder, "files", count, "reason", reason)
	}
	return s, records, nil
}

func (s *Store) list() (files []fs.FileInfo, err error) {
	if err := os.MkdirAll(s.folder, 0o700); err != nil {
		return nil, err
	}
	probe := filepath.Join(s.folder, "writable"+partialEnding)
	if err := WriteAtomically(probe, func(*os.File) error { return nil }); err != nil {
		return nil, err
	}
	os.Remove(probe)
	sweep(s.folder, "*"+partialEnding)
	sweep(filepath.Dir(s.folder), partialPattern)
	entries, err := os.ReadDir(s.folder)
	for _, entry := range entries {
		info, failure := entry.Info()
		switch name := entry.Name(); {
		case failure != nil || !info.Mode().IsRegular():
		case strings.HasSuffix(name, pageEnding), strings.HasSuffix(name, checkpointEnding):
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return files, err
}

func (s *Store) inspect(info fs.FileInfo) (Record, error) {
	file, err := os.Open(filepath.Join(s.folder, info.Name()))
	if err != nil {
		return Record{}, errors.Unwrap(err)
	}
	defer file.Close()
	record, _, err := s.layout.Read(file)
	if errors.Is(err, io.EOF) || err == nil && (s.path(record) != file.Name() || info.Size() != s.Size(record.Kind)) {
		err = ErrDamaged
	}
	return record, err
}

func (s *Store) path(r Record) string {
	ending := checkpointEnding
	if r.Kind == Page {
		ending = pageEnding
	}
	key := r.Key()
	return filepath.Join(s.folder, fmt.Sprintf("%x%s", key[:16], ending))
}

// Size is that of a file of the kind.
func (s *Store) Size(kind Kind) int64 { return int64(HeaderBytes + s.layout.PayloadBytes(kind)) }

// Reclaim deletes unusable files until the bytes fit, and returns how many more must go.
func (s *Store) Reclaim(bytes int64) int64 {
	for ; s.used+bytes > s.limit && len(s.unusable) > 0; s.unusable = s.unusable[1:] {
		os.Remove(filepath.Join(s.folder, s.unusable[0].Name()))
		s.used -= s.unusable[0].Size()
	}
	return s.used + bytes - s.limit
}

// Put writes a record that the store lacks. It does not wait for the disk: a crash leaves a file that fails its checksum.
func (s *Store) Put(r Record, payload []byte) error {
	path := s.path(r)
	if err := os.MkdirAll(s.folder, 0o700); err != nil { // users delete caches
		return err
	}
	if err := WriteAtomically(path, func(file *os.File) error { return s.layout.Write(file, r, payload) }); err != nil {
		return err
	}
	s.used += s.Size(r.Kind)
	if i := slices.IndexFunc(s.unusable, func(old fs.FileInfo) bool { return old.Name() == filepath.Base(path) }); i >= 0 {
		s.used -= s.unusable[i].Size()
		s.unusable = slices.Delete(s.unusable, i, i+1)
	}
	return nil
}

// Get fills payload, and marks the file as used.
func (s *Store) Get(r Record, payload []byte) error {
	file, err := os.Open(s.path(r))
	if err != nil {
		return err
	}
	defer file.Close()
	found, read, err := s.layout.Read(file)
	if errors.Is(err, io.EOF) || err == nil && found.Key() != r.Key() {
		err = ErrDamaged
	}
	if err == nil {
		err = read(payload)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file.Name(), err)
	}
	_ = os.Chtimes(file.Name(), time.Time{}, time.Now()) // it only orders evictions
	return nil
}

// Delete removes a record that the store has.
func (s *Store) Delete(r Record) {
	os.Remove(s.path(r))
	s.used -= s.Size(r.Kind)
}
