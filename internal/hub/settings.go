package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// settings are the hub's environment variables, read as huggingface_hub reads them.
type settings struct {
	endpoint *url.URL
	cache    string
	token    string
	offline  bool
	stall    time.Duration
}

// readConnection reads all but the paths and the token.
func readConnection() (settings, error) {
	s := settings{offline: enabled("HF_HUB_OFFLINE"), stall: 30 * time.Second}

	var err error
	s.endpoint, err = url.Parse(strings.TrimRight(cmp.Or(variable("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || s.endpoint.Host == "" || s.endpoint.Scheme != "http" && s.endpoint.Scheme != "https" {
		return s, errors.New("HF_ENDPOINT must be an address that starts with https:// or http://")
	}

	if text := variable("HF_HUB_DOWNLOAD_TIMEOUT"); text != "" {
		seconds, err := strconv.ParseUint(text, 10, 32)
		if err != nil || seconds == 0 {
			return s, fmt.Errorf("HF_HUB_DOWNLOAD_TIMEOUT is %q; give a whole number of seconds above 0", text)
		}
		s.stall = time.Duration(seconds) * time.Second
	}
	return s, nil
}

func readSettings(options Options) (settings, error) {
	s, err := readConnection()
	if err != nil {
		return s, err
	}
	s.offline = s.offline || options.Offline

	paths := PathsFor(userHome())
	s.cache = cmp.Or(paths.Cache, under(paths.Home, "hub"))
	if s.cache == "" {
		return s, errors.New("there is no home folder for the model cache; set HF_HOME")
	}
	if s.cache, err = filepath.Abs(s.cache); err != nil {
		return s, err
	}

	if !s.offline {
		s.token, err = readToken(options.Token, cmp.Or(paths.Token, under(paths.Home, "token")))
	}
	return s, err
}

// Variables lists those that are set and say where and how to download, as NAME=VALUE, for others to read.
func Variables() (set []string, err error) {
	s, err := readConnection()
	if err != nil {
		return nil, err
	}
	if s.endpoint.User != nil {
		return nil, errors.New("HF_ENDPOINT holds a user name or password, which others could read; leave that out, and save a token in ~/.cache/huggingface/token")
	}
	for _, name := range []string{"HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT"} {
		if value := variable(name); value != "" {
			set = append(set, name+"="+value)
		}
	}
	return set, nil
}

// Paths are the values of HF_HOME, HF_HUB_CACHE and HF_TOKEN_PATH. The last two are empty unless they are set.
type Paths struct{ Home, Cache, Token string }

// PathsFor reads the environment for an account with this home folder.
func PathsFor(home string) Paths {
	return Paths{
		Home:  cmp.Or(pathVariable("HF_HOME", home), under(cmp.Or(pathVariable("XDG_CACHE_HOME", home), under(home, ".cache")), "huggingface")),
		Cache: cmp.Or(pathVariable("HF_HUB_CACHE", home), pathVariable("HUGGINGFACE_HUB_CACHE", home)),
		Token: pathVariable("HF_TOKEN_PATH", home),
	}
}

func readToken(given, path string) (string, error) {
	token := cmp.Or(strings.TrimSpace(given), variable("HF_TOKEN"), variable("HUGGING_FACE_HUB_TOKEN"))
	if token == "" && path != "" {
		data, err := os.ReadFile(path)
		// In a shared HF_HOME the file may be another user's, and public models need no token.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return "", fmt.Errorf("reading the hub token: %w", err)
		}
		token = strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the hub token is not one word of ASCII; check --hf-token, HF_TOKEN and %s", path)
	}
	return token, nil
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func enabled(name string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(variable(name)))
}

// pathVariable expands ~ and the variables that are set, which a unit file or a Dockerfile leaves as typed.
func pathVariable(name, home string) string {
	path := os.Expand(variable(name), func(inner string) string { return cmp.Or(os.Getenv(inner), "$"+inner) })
	if rest, ok := strings.CutPrefix(path, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
		return under(home, rest)
	}
	return path
}

func userHome() string {
	home, _ := os.UserHomeDir()
	return home
}

// under joins a name to a folder, unless the folder is unknown.
func under(folder, name string) string {
	if folder == "" {
		return ""
	}
	return filepath.Join(folder, name)
}
