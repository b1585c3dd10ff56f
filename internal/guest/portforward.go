package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/coder/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// portForwardProtocol is KubeVirt's websocket subprotocol, whose binary messages are the connection's bytes.
const portForwardProtocol = "plain.kubevirt.io"

type portForwardDialer struct {
	client *http.Client
	server *url.URL
}

// NewPortForwardDialer reaches guests through the API server and KubeVirt's portforward subresource, so it works
// from outside the pod network. A refusal wraps the API server's status, for apierrors.IsForbidden and its kin.
func NewPortForwardDialer(config *rest.Config) (Dialer, error) {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"} // HTTP/2 has no upgrade
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the client for KubeVirt's portforward: %w", err)
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the client for KubeVirt's portforward: %w", err)
	}
	return &portForwardDialer{client: client, server: server}, nil
}

// Dial connects to a TCP port of the guest. The connection answers KubeVirt's pings only while it is being read, and
// KubeVirt closes it after a minute without an answer.
func (d *portForwardDialer) Dial(ctx context.Context, to Address, port int) (net.Conn, error) {
	target := d.server.JoinPath("apis/subresources.kubevirt.io/v1/namespaces", to.Namespace,
		"virtualmachineinstances", to.Name, "portforward", strconv.Itoa(port), "tcp")
	socket, reply, err := websocket.Dial(ctx, target.String(), &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
		HTTPClient:   d.client,
		Subprotocols: []string{portForwardProtocol},
	})
	switch {
	case err == nil:
		return websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), nil
	case reply == nil || reply.StatusCode == http.StatusSwitchingProtocols:
		return nil, fmt.Errorf("forward port %d of VM %s: %w", port, to.Name, err)
	default:
		return nil, fmt.Errorf("%s: %w", portForwardCause(reply.StatusCode, to, port), refusal(reply))
	}
}

func portForwardCause(code int, to Address, port int) string {
	switch code {
	case http.StatusForbidden:
		return fmt.Sprintf("missing permission: get on virtualmachineinstances/portforward "+
			"(API group subresources.kubevirt.io) in namespace %s", to.Namespace)
	case http.StatusNotFound:
		return fmt.Sprintf("VM %s is not running, or the cluster does not serve subresources.kubevirt.io", to.Name)
	case http.StatusBadRequest:
		return fmt.Sprintf("VM %s is not running or has no network interface yet", to.Name)
	case http.StatusConflict:
		return fmt.Sprintf("VM %s is paused", to.Name)
	case http.StatusInternalServerError:
		return fmt.Sprintf("KubeVirt could not connect to port %d of VM %s", port, to.Name)
	default:
		return fmt.Sprintf("forward port %d of VM %s", port, to.Name)
	}
}

// refusal is the Status in a reply, or one made from its text: proxies on the way do not speak Kubernetes.
func refusal(reply *http.Response) error {
	body, _ := io.ReadAll(reply.Body) // already in memory, and short
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil || status.Message == "" {
		status = metav1.Status{Message: strings.TrimSpace(reply.Status + " " + string(body))}
	}
	status.Code = int32(reply.StatusCode)
	return &apierrors.StatusError{ErrStatus: status}
}
