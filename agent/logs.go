package agent

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
)

// StepLog returns what a step of Status has printed so far, from a byte offset on. The log starts afresh each time
// the step acts, so that of a pending step is from an earlier delivery.
func (c *Client) StepLog(ctx context.Context, step Step, offset int64) (io.ReadCloser, error) {
	return c.log(ctx, "/v1/logs/step", url.Values{"run": {strconv.Itoa(int(step.Run))}, "name": {step.Name}}, offset)
}

// CloudInitLog returns what cloud-init and the user-data have printed so far, from a byte offset on.
func (c *Client) CloudInitLog(ctx context.Context, offset int64) (io.ReadCloser, error) {
	return c.log(ctx, "/v1/logs/cloud-init", url.Values{}, offset)
}

func (c *Client) log(ctx context.Context, path string, query url.Values, offset int64) (io.ReadCloser, error) {
	query.Set("offset", strconv.FormatInt(offset, 10))
	reply, err := c.open(ctx, http.MethodGet, path, query, nil)
	if err != nil {
		return nil, err
	}
	return reply.Body, nil
}
