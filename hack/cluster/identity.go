package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"sandbar.dev/sandbar/hack/localvirt"
)

const (
	adminUser       = "admin"
	controllersUser = "system:kube-controller-manager"
)

// identity is the cluster's secrets. One self-signed certificate serves the API server, etcd and localvirt, and is
// the API server's proof to the other two.
type identity struct {
	certificate     tls.Certificate
	certPEM, keyPEM []byte
	tokens          map[string]string
}

func newIdentity(host netip.Addr) (identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return identity{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "local-cluster"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{localvirt.ServiceName},
		IPAddresses: []net.IP{host.AsSlice(), net.IPv4(127, 0, 0, 1)},

		IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return identity{}, err
	}
	id := identity{
		certPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		tokens:  map[string]string{adminUser: rand.Text(), controllersUser: rand.Text(), localvirt.User: rand.Text()},
	}
	if id.keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
		return identity{}, err
	}
	id.certificate, err = tls.X509KeyPair(id.certPEM, id.keyPEM)
	return id, err
}

func (id identity) tokenFile() []byte {
	var file []byte
	for user, token := range id.tokens {
		file = fmt.Appendf(file, "%s,%s,%[2]s,system:masters\n", token, user)
	}
	return file
}

func (c *Cluster) configFor(user string) *rest.Config {
	config := rest.CopyConfig(c.Config)
	config.BearerToken = c.identity.tokens[user]
	return config
}

// writeKubeconfig saves a config's server, trust and token. proxyURL may be empty.
func writeKubeconfig(path string, config *rest.Config, proxyURL string) error {
	const name = "sandbar-local"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {
			Server: config.Host, CertificateAuthorityData: config.CAData, ProxyURL: proxyURL,
		}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
