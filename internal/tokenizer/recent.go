package tokenizer

import (
	"slices"
	"strings"
	"sync"

	"thimble/internal/lru"
)

const (
	// recentBytes holds about thirty conversations of 100K tokens.
	recentBytes = 32 << 20
	// A shorter text is as quick to merge, and a longer one would push too many out.
	shortestRecent, longestRecent = 32, 1 << 20
	recentOverhead                = 160
)

// recentTexts remembers the tokens of plain texts, because each turn of a conversation brings all the earlier ones again.
type recentTexts struct {
	mutex sync.Mutex
	cache *lru.Cache[string, []int32]
}

func (r *recentTexts) get(text string) ([]int32, bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.cache.Get(text)
}

func (r *recentTexts) put(text string, ids []int32) {
	text, ids = strings.Clone(text), slices.Clone(ids) // or they would keep a whole prompt alive
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.cache.Put(text, ids, len(text)+4*cap(ids)+recentOverhead)
}

// EncodePlain appends the tokens of a text in which nothing is special.
func (t *Tokenizer) EncodePlain(ids []int32, text string) []int32 {
	if len(text) < shortestRecent || len(text) > longestRecent {
		return t.mergeAll(ids, text)
	}
	if known, ok := t.recent.get(text); ok {
		return append(ids, known...)
	}
	start := len(ids)
	ids = t.mergeAll(ids, text)
	t.recent.put(text, ids[start:])
	return ids
}
