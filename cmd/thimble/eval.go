package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"thimble/internal/config"
	"thimble/internal/eval"
	"thimble/internal/instance"
	"thimble/internal/textfile"
	"thimble/internal/tokenizer"
)

const defaultWindow, leastWindow, progressEvery = 2048, 4, 5 * time.Second

const largestText = 32 << 20

func evaluate(ctx context.Context, args []string) (err error) {
	c, settings := config.Default(), []string{""}
	flags := config.NewFlags("eval", `thimble eval (-m FILE | -hf OWNER/REPO[:QUANT]) --file TEXT [--compare "FLAGS"]... [flags]`, &c, config.ModelFlags)
	path := flags.String("file", "", "The `FILE` of text to predict. It is cut into windows of --ctx-size tokens, 2048 by default.")
	chunks := flags.Uint("chunks", 0, "Score only the first `N` windows.")
	flags.Func("compare", "Also run with these `FLAGS` added, and measure how far that moves the predictions. May be repeated.", func(added string) error {
		settings = append(settings, added)
		return nil
	})
	if err := parseOnlyFlags(flags, &c, args); err != nil {
		return err
	}
	if *path == "" {
		return errors.New("name the text to predict with --file")
	}
	text, err := textfile.Read(*path, largestText)
	if err != nil {
		return err
	}
	c.Model.Context = cmp.Or(c.Model.Context, defaultWindow)
	var models []*instance.Parts
	var runners []eval.Runner
	for _, added := range settings {
		parts, failure := loadVariant(ctx, c, added)
		if failure != nil {
			return failure
		}
		defer func() { err = cmp.Or(err, parts.Close()) }()
		models, runners = append(models, parts), append(runners, parts)
		if parts.Vocabulary.Size() != models[0].Vocabulary.Size() || parts.ContextPerSlot < models[0].ContextPerSlot {
			return fmt.Errorf("--compare %q has another vocabulary or a shorter context, so its predictions cannot be compared", added)
		}
	}
	windows := cutWindows(models[0].Vocabulary, text, models[0].ContextPerSlot)
	if *chunks > 0 {
		windows = windows[:min(uint(len(windows)), *chunks)]
	}
	if len(windows) == 0 {
		return fmt.Errorf("the text and --ctx-size must both be at least %d tokens", leastWindow)
	}
	shown := time.Now()
	scores, err := eval.Run(ctx, runners, windows, func(done int) {
		if time.Since(shown) > progressEvery {
			shown = time.Now()
			fmt.Fprintf(os.Stderr, "%d of %d tokens\n", done, len(windows)*len(windows[0]))
		}
	})
	if err != nil {
		return err
	}
	return printScores(settings, scores)
}

func loadVariant(ctx context.Context, c config.Config, added string) (*instance.Parts, error) {
	before := c.Model
	c.Model.Path, c.Model.Repo, c.Model.RepoFile = "", "", ""
	if err := config.NewFlags("eval", "", &c, config.ModelFlags).Override(strings.Fields(added)); err != nil {
		return nil, fmt.Errorf("--compare %q: %w", added, err)
	}
	if c.Model.Path == "" && c.Model.Repo == "" {
		c.Model.Path, c.Model.Repo, c.Model.RepoFile = before.Path, before.Repo, before.RepoFile
	}
	return instance.Load(ctx, c.Model, instance.Size{Slots: 1, Rows: eval.StepRows, Outputs: eval.StepRows})
}

// cutWindows drops a short last window, unless it is the only one.
func cutWindows(vocabulary *tokenizer.Tokenizer, text string, size int) (windows [][]int32) {
	var opening []int32
	if vocabulary.AddsBOS {
		opening = []int32{vocabulary.BOS}
	}
	for run := range slices.Chunk(vocabulary.Encode(nil, text, false), max(1, size-len(opening))) {
		if window := slices.Concat(opening, run); len(window) >= leastWindow && (len(window) == size || windows == nil) {
			windows = append(windows, window)
		}
	}
	return windows
}

func printScores(settings []string, scores []eval.Score) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "%d tokens scored\tperplexity\tKL divergence\tsame top token\nas given\t%.4f\t-\t-\n", scores[0].Tokens, scores[0].Perplexity())
	for i, score := range scores[1:] {
		fmt.Fprintf(table, "%s\t%.4f\t%.5f\t%.1f%%\n", settings[i+1], score.Perplexity(), score.Divergence(), 100*score.Agreement())
	}
	return table.Flush()
}
