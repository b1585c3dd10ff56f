package localvirt_test

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/client-go/rest"

	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/iso"
	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/setup"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

func (l *lab) awaitBoot() {
	l.Helper()
	guest, err := l.instance().Guest()
	l.check(err)
	l.check(guests.WaitBooted(l.ctx, guest))
}

func (l *lab) expectSSH(ip string) {
	l.Helper()
	conn, err := net.Dial("tcp", ip+":22")
	l.check(err)
	defer conn.Close()
	if banner, err := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(banner, "SSH-2.0") {
		l.Errorf("port 22 of %s said %q, %v", ip, banner, err)
	}
}

// forward returns the HTTP status if the upgrade is refused.
func (l *lab) forward(config *rest.Config, port string) (*websocket.Conn, int) {
	l.Helper()
	trust, err := rest.TLSConfigFor(config)
	l.check(err)
	dialer := websocket.Dialer{TLSClientConfig: trust, Subprotocols: []string{"plain.kubevirt.io"}}
	url := "wss" + strings.TrimPrefix(config.Host, "https") + l.subresourcePath("virtualmachineinstances", "portforward/"+port)
	socket, response, err := dialer.DialContext(l.ctx, url, http.Header{"Authorization": {"Bearer " + config.BearerToken}})
	if !errors.Is(err, websocket.ErrBadHandshake) {
		l.check(err)
		l.Cleanup(func() { _ = socket.Close() })
	}
	l.check(response.Body.Close())
	return socket, response.StatusCode
}

func TestGuestLivesAsUnderKubeVirt(t *testing.T) {
	t.Parallel()
	l := newLab(t, localvirt.Container)
	tools := filepath.Join(t.TempDir(), "tools.iso")
	l.check(iso.Write(tools, "tools", map[string][]byte{"say-hello": []byte("#!/bin/sh\necho hello\n")}))
	shared.Virt.AddImage("images.test/tools:1", localvirt.Image{Disk: tools})
	l.useImage(localvirt.Image{Release: setup.Debian13, Files: map[string]guests.File{"/baked": {Data: []byte("baked")}}})
	addDisk(l.spec, "tools", virtv1.VolumeSource{ContainerDisk: &virtv1.ContainerDiskSource{Image: "images.test/tools:1"}})
	addDisk(l.spec, "seed", virtv1.VolumeSource{CloudInitNoCloud: &virtv1.CloudInitNoCloudSource{
		UserDataSecretRef: &corev1.LocalObjectReference{Name: "seed"},
	}})
	l.vm.Spec.Template.ObjectMeta.Labels = map[string]string{"team": "a"}
	server := l.newServer()
	clusterIP := server.service("early", "server")
	firstServer := server.start()
	server.awaitBoot()
	userData := "#!/bin/sh\necho one >>/ran\n" + ask(clusterIP, servicePort) + " >/answer-at-boot\n"
	secret := &corev1.Secret{ObjectMeta: l.meta("seed"), StringData: map[string]string{"userdata": userData}}
	l.create(secret)
	first := l.start()
	l.awaitBoot()
	l.expect("hostname; cat /ran; say-hello; cat /baked", "vm\none\nhello\nbaked")
	l.expect("cloud-init query instance_id", string(l.vm.Spec.Template.Spec.Domain.Firmware.UUID))
	firstIP := first.Status.Interfaces[0].IP
	l.expectSSH(firstIP)
	if pod := l.pod(); pod.Labels["team"] != "a" || pod.Labels["kubevirt.io"] != "virt-launcher" || pod.Status.PodIP != firstIP {
		t.Errorf("the pod has labels %v and address %s", pod.Labels, pod.Status.PodIP)
	}

	t.Log("portforward carries raw bytes to any port")
	l.sh("systemd-run systemd-socket-activate --listen=7002 --accept --inetd head -c4; until ss -ltn | grep -q :7002; do sleep 0.1; done")
	socket, _ := l.forward(shared.Config, "7002")
	l.check(socket.WriteMessage(websocket.BinaryMessage, []byte("\x00abc")))
	if kind, data, err := socket.ReadMessage(); kind != websocket.BinaryMessage || string(data) != "\x00abc" || socket.Subprotocol() != "plain.kubevirt.io" {
		t.Errorf("read %d %q, %v over %q", kind, data, err, socket.Subprotocol())
	}
	if _, _, err := socket.ReadMessage(); err == nil || websocket.IsCloseError(err, websocket.CloseNormalClosure) {
		t.Errorf("the stream ended with %v, want no close frame", err)
	}
	if _, code := l.forward(shared.Config, "7003"); code != http.StatusInternalServerError {
		t.Errorf("a closed port gave %d", code)
	}

	t.Log("a Service leads to its endpoint, as policies allow, and no route leads elsewhere")
	l.expect("ip -4 route | cut -d' ' -f1", "10.0.2.0/24\n10.96.0.0/16")
	l.expect("cat /answer-at-boot", "server")
	l.expectAnswer(clusterIP, targetPort, reset)
	l.expectAnswer(server.service("absent", "absent"), servicePort, reset)
	l.expectAnswer(server.service("late", "server"), servicePort, "server")
	l.expectPolicies(server, clusterIP)
	l.check(server.instance().Crash())
	server.awaitRunning(firstServer)

	t.Log("a migration changes only the address")
	l.check(l.put(shared.Config, "virtualmachines", "migrate"))
	moved := first.DeepCopy()
	l.await(moved, "a new address", func() bool { return moved.Status.Interfaces[0].IP != firstIP })
	l.expectSSH(moved.Status.Interfaces[0].IP)

	t.Log("a reboot keeps the instance, and does not see the edited Secret")
	secret.StringData = map[string]string{"userdata": "#!/bin/sh\necho two >>/ran\n"}
	l.check(shared.Client.Update(l.ctx, secret))
	l.check(l.put(shared.Config, "virtualmachineinstances", "reset"))
	l.awaitBoot()
	l.expect("cat /ran; grep -o two /var/lib/seed/user-data || true", "one")
	if l.awaitRunning(nil).UID != first.UID {
		t.Error("a reset replaced the instance")
	}

	t.Log("the Service leads from the rebooted guest to the server's new instance")
	server.awaitBoot()
	l.expectAnswer(clusterIP, servicePort, "server")
	l.check(shared.Client.Delete(l.ctx, server.vm))

	t.Log("a poweroff gives a new instance, address and disk")
	old := l.instance()
	_, _ = old.Exec(l.ctx, "systemctl", "poweroff") // may be cut off
	second := l.awaitRunning(first)
	l.awaitBoot()
	l.expect("cat /ran", "two")
	if ip := second.Status.Interfaces[0].IP; ip == firstIP || ip == moved.Status.Interfaces[0].IP || old.Alive() {
		t.Errorf("the new instance is at %s, and the old one alive: %v", ip, old.Alive())
	}

	t.Log("deletion ends the guest")
	last := l.instance()
	guest, err := last.Guest()
	l.check(err)
	l.check(shared.Client.Delete(l.ctx, l.vm))
	l.awaitGone(l.vm)
	if last.Alive() || syscall.Kill(guest.Pid(), 0) == nil {
		t.Error("the guest outlived its VM")
	}
}

func TestDisksOutliveAnEvictedInstance(t *testing.T) {
	t.Parallel()
	l := newLab(t, localvirt.Container)
	l.persistRoot(cluster.Debian13, "3Gi")
	l.create(l.claim("data"))
	path, err := shared.Virt.ClaimDisk(l.ctx, l.vm.Namespace, "data")
	l.check(err)
	disk, err := os.OpenFile(path, os.O_RDWR, 0)
	l.check(err)
	defer disk.Close()
	_, err = disk.WriteString("filled")
	l.check(err)
	addDisk(l.spec, "data", claimSource("data"))
	addDisk(l.spec, "scratch", emptyDisk())
	first := l.start()
	l.awaitBoot()
	l.awaitCondition("LiveMigratable", "DisksNotLiveMigratable")

	const disks = "cd /dev/disk/by-id; "
	l.expect(disks+"head -c6 virtio-data; blockdev --getsize64 virtio-scratch", "filled16777216")
	l.sh(disks + `printf FILLED | dd of=virtio-data conv=fsync; printf lost | dd of=virtio-scratch conv=fsync
		systemd-run -p Type=oneshot -p RemainAfterExit=yes -p ExecStop='/bin/touch /shut-down' true`)
	l.check(shared.Client.SubResource("eviction").Create(l.ctx, l.pod(), &policyv1.Eviction{}))
	l.awaitRunning(first)
	l.awaitBoot()
	l.expect(disks+"ls /shut-down; head -c6 virtio-data; head -c4 virtio-scratch | tr '\\0' 0", "/shut-down\nFILLED0000")
	head := make([]byte, 6)
	if _, err := disk.ReadAt(head, 0); string(head) != "FILLED" {
		t.Errorf("the claim's file starts %q, %v", head, err)
	}
}

// BenchmarkQEMU times a VM from its creation to the end of cloud-init, and then checks what only QEMU shows.
func BenchmarkQEMU(b *testing.B) {
	for b.Loop() {
		l := newLab(b, localvirt.VM)
		l.check(shared.AddAgentImage(l.ctx, cluster.AgentImage))
		l.persistRoot(cluster.Debian12, "4Gi")
		addDisk(l.spec, "agent", virtv1.VolumeSource{ContainerDisk: &virtv1.ContainerDiskSource{Image: cluster.AgentImage}})
		addDisk(l.spec, "seed", virtv1.VolumeSource{CloudInitNoCloud: &virtv1.CloudInitNoCloudSource{UserData: "#!/bin/sh\necho ran >>/ran\n"}})
		addDisk(l.spec, "data", claimSource("data"))
		addDisk(l.spec, "scratch", emptyDisk())
		l.create(l.claim("data"))
		first := l.start()
		l.awaitBoot()
		b.StopTimer()
		l.expectSSH(first.Status.Interfaces[0].IP)
		l.expect("cd /dev/disk/by-id; mount -r virtio-agent /mnt; ls /mnt virtio-data virtio-scratch | xargs; df -BG --output=size / | xargs",
			"virtio-data virtio-scratch /mnt: sandbar-agent\n1G-blocks 4G")
		l.check(l.instance().Evict())
		l.awaitRunning(first)
		l.awaitBoot()
		l.expect("cat /ran", "ran")
		l.check(shared.Client.Delete(l.ctx, l.vm))
		l.awaitGone(l.vm)
		b.StartTimer()
	}
}
