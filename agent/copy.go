package agent

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"strconv"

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
