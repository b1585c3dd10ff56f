package agent

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sandbar.dev/sandbar/internal/archive"
	"sandbar.dev/sandbar/internal/frame"
)

// Copy names the two ends of a copy of a file or a tree, which keeps modes, times and symbolic links.
//
// As with cp -R, a destination that is a directory receives the source under its own name, and a source that ends in
// "/." stands for a directory's content. Each file replaces the old one only once it is whole.
type Copy struct {
	// Local is the path on this machine, and Guest the one in the guest.
	Local, Guest string
	// User owns what is uploaded, and a relative Guest path starts at their home. Default: root.
	User string
	// Progress, if set, is told the bytes copied so far and the bytes expected.
	Progress func(done, total int64)
	// Skipped, if set, is told of each socket, pipe and device, which are left out.
	Skipped func(name string)
}

// Upload copies from this machine to the guest.
func (c *Client) Upload(ctx context.Context, job Copy) error {
	source, err := archive.Open(job.Local)
	if err != nil {
		return err
	}
	source.Progress, source.Skipped = job.counter(source.Size), job.Skipped
	body, stream := io.Pipe()
	packed := make(chan error)
	go func() {
		err := source.Pack(stream)
		stream.CloseWithError(err)
		packed <- err
	}()
	query := url.Values{"path": {job.Guest}, "name": {filepath.Base(job.Local)}, "user": {job.User}}
	reply, err := c.open(ctx, http.MethodPut, "/v1/files", query, body)
	body.Close()
	if err == nil {
		reply.Body.Close()
	}
	if local := <-packed; local != nil && !errors.Is(local, io.ErrClosedPipe) {
		return local
	}
	return err
}

// Download copies from the guest to this machine. Whatever the guest sends, nothing is written outside the
// destination. Links are copied as they are, and may point outside it.
func (c *Client) Download(ctx context.Context, job Copy) error {
	reply, err := c.open(ctx, http.MethodGet, "/v1/files", url.Values{"path": {job.Guest}, "user": {job.User}}, nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	total, _ := strconv.ParseInt(reply.Header.Get("Sandbar-Size"), 10, 64) // only for show
	stream := frame.NewReader(reply.Body, func(kind frame.Kind, payload []byte) error {
		if kind == frame.Skipped && job.Skipped != nil {
			job.Skipped(string(payload))
		}
		return nil
	})
	return archive.Target{Path: job.Local, Name: path.Base(job.Guest), Progress: job.counter(total)}.Unpack(stream)
}

// enterHome goes where a relative path of the user $2 starts.
const enterHome = `[ -z "$2" ] || while IFS=: read -r name _ id _ _ home _; do
	case $2 in "$name" | "$id") cd "${home:-/}" || cd /; break ;; esac
done </etc/passwd
`

// IsDir reports whether a path in the guest is a directory, or a link to one. The user is as in Copy.
func (c *Client) IsDir(ctx context.Context, guestPath, user string) (bool, error) {
	answer, err := c.ask(ctx, enterHome+`[ ! -d "$1" ] || printf yes`, guestPath, user)
	return len(answer) > 0, err
}

// listMatches expands $3 without splitting it or reading it as code.
const listMatches = enterHome + `if [ -e "$1" ]; then printf '%s\0' "$1"; exit; fi
IFS=
for name in $3; do
	if [ -f "$name" ] || [ -d "$name" ]; then printf '%s\0' "$name"; fi
done`

// Glob returns the files and directories in the guest that match a shell's pattern of *, ? and [...]. A path that
// exists as it is written matches only itself. The user is as in Copy.
//
// Download names a copy after the last element of its path, so the guest is not believed about that: one that the
// pattern does not allow is left out.
func (c *Client) Glob(ctx context.Context, pattern, user string) ([]string, error) {
	names, err := c.ask(ctx, listMatches, pattern, user, strings.ReplaceAll(pattern, "[^", "[!"))
	return slices.DeleteFunc(names, func(name string) bool { return !allows(path.Base(pattern), path.Base(name)) }), err
}

// allows reports whether one element of a pattern stands for a name, which must be one element on this machine too.
func allows(pattern, name string) bool {
	if name == pattern {
		return true
	}
	hidden := strings.HasPrefix(name, ".") && !strings.HasPrefix(pattern, ".")
	matches, _ := path.Match(strings.ReplaceAll(pattern, "[!", "[^"), name) // a malformed pattern matches nothing
	return matches && !hidden && name != "." && filepath.IsLocal(name) && filepath.Base(name) == name
}

func (job Copy) counter(total int64) func(int64) {
	if job.Progress == nil {
		return nil
	}
	var done int64
	return func(n int64) {
		done += n
		job.Progress(done, total)
	}
}
