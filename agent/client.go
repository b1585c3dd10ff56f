package agent

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	// MaxScript is the size of the largest script that an agent takes.
	MaxScript = 64 << 20

	maxReply       = 256 << 10
	maxErrorReply  = 2 << 10
	maxHeaders     = 8 << 10
	connectTimeout = 10 * time.Second
	pingAfter      = 15 * time.Second
)

// ErrBadReply means that something answered, but not as an agent does.
var ErrBadReply = errors.New("bad reply")

// ReplyError is a reply that is not a success. Its text comes from the guest, so clean it before you show it.
type ReplyError struct {
	StatusCode int
	Text       string
}

func (e *ReplyError) Error() string {
	if e.Text == "" {
		return fmt.Sprintf("the agent replied %d %s", e.StatusCode, http.StatusText(e.StatusCode))
	}
	return e.Text
}

// DialFunc opens a connection to one guest's agent. The context bounds the dial, not the connection.
type DialFunc func(ctx context.Context) (net.Conn, error)

// Client talks to one guest's agent. It bounds the size of what it reads, and follows no redirect.
type Client struct {
	// http carries streams, over HTTP/2: its flow control lets one direction stall while the connection stays alive.
	http *http.Client
	// polls carries short calls, over HTTP/1.1: it costs less per guest, and a call that times out drops its connection.
	polls *http.Client
	// once returns a client for one call, over HTTP/1.1. A transport that was kept would hold on to the buffers of its last connection.
	once   func() *http.Client
	scheme string
}

// NewClient returns a client for the Managed agent.
func NewClient(dial DialFunc, credentials Credentials) (*Client, error) {
	config, err := credentials.TLSConfig()
	if err != nil {
		return nil, err
	}
	polls, streams := &pollTransport{dial: dial, config: config}, newTransport(dial)
	streams.TLSClientConfig = config.Clone()
	streams.ForceAttemptHTTP2 = true
	streams.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter}
	return &Client{scheme: "https", polls: withoutRedirects(polls), http: withoutRedirects(streams), once: forOneCall(dial, config)}, nil
}

// NewPlainClient returns a client for an agent that serves Health and Readiness in plain HTTP.
func NewPlainClient(dial DialFunc) *Client {
	return &Client{scheme: "http", polls: withoutRedirects(&pollTransport{dial: dial}), http: withoutRedirects(newTransport(dial)), once: forOneCall(dial, nil)}
}

func forOneCall(dial DialFunc, config *tls.Config) func() *http.Client {
	return func() *http.Client {
		transport := newTransport(dial)
		transport.TLSClientConfig, transport.DisableKeepAlives = config, true
		return withoutRedirects(transport)
	}
}

func newTransport(dial DialFunc) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout)
			defer cancel()
			return dial(ctx)
		},
		TLSHandshakeTimeout:    connectTimeout,
		MaxResponseHeaderBytes: maxHeaders,
		DisableCompression:     true,
	}
}

func withoutRedirects(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Close closes the connections that no call is using.
func (c *Client) Close() {
	c.polls.CloseIdleConnections()
	c.http.CloseIdleConnections()
}

// Health calls GET /health.
func (c *Client) Health(ctx context.Context) (Health, error) {
	return getJSON[Health](ctx, c, "/health")
}

// Readiness calls GET /readiness.
func (c *Client) Readiness(ctx context.Context) (Readiness, error) {
	return getJSON[Readiness](ctx, c, "/readiness")
}

// Status calls GET /v1/status. It returns as soon as the status's Version is not after, or when wait has passed.
func (c *Client) Status(ctx context.Context, after string, wait time.Duration) (Status, error) {
	query := url.Values{"after": {after}, "wait": {wait.String()}}
	return getJSON[Status](ctx, c, "/v1/status?"+query.Encode())
}

// Deliver hands the guest a recipe's script, and returns once the guest has accepted it. Status tells how it goes.
func (c *Client) Deliver(ctx context.Context, script []byte) error {
	return c.put(ctx, "/v1/recipe", script)
}

func (c *Client) url(path string) string { return c.scheme + "://agent" + path }

// send turns any reply but a success into a *ReplyError.
func send(client *http.Client, request *http.Request) (*http.Response, error) {
	reply, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // the wrapper only adds our made-up URL
	}
	if reply.StatusCode/100 == 2 {
		return reply, nil
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(reply.Body, maxErrorReply))
	return nil, &ReplyError{StatusCode: reply.StatusCode, Text: strings.TrimSpace(string(text))}
}

func getJSON[Reply any](ctx context.Context, c *Client, path string) (Reply, error) {
	var none Reply
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url(path), nil)
	if err != nil {
		return none, err
	}
	reply, err := send(c.polls, request)
	if err != nil {
		return none, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReply+1))
	if err != nil {
		return none, err
	}
	if len(body) > maxReply {
		return none, fmt.Errorf("%w: longer than %d KiB", ErrBadReply, maxReply>>10)
	}
	var decoded *Reply
	if json.Unmarshal(body, &decoded) != nil || decoded == nil {
		return none, fmt.Errorf("%w: not the JSON object that the protocol sets out", ErrBadReply)
	}
	return *decoded, nil
}
