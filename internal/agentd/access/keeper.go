package access

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// keeperScript holds the pipe as descriptor 3. It is told the command's process group, and then that the input is whole.
// If it hears no more, it kills all who could read the pipe before it lets go.
const keeperScript = `trap '' HUP INT TERM
read -r group
[ "$group" != whole ] && ! read -r _ || exit 0
[ -z "$group" ] || kill -s KILL -- "-$group"
while [ "${found-yes}" ]; do
	found=
	for fd in /proc/[0-9]*/fd/*; do
		pid=${fd#/proc/} pid=${pid%%/*}
		[ "$fd" -ef /proc/$$/fd/3 ] && [ "$pid" != $$ ] && [ "$pid" != "$PPID" ] && kill -s KILL "$pid" && found=yes
	done
done`

// keeper is a process that holds a command's input open. When the agent dies the kernel closes the agent's end of the
// pipe, and the command would take half of its input for the whole. The methods of a nil keeper do nothing.
type keeper struct {
	process *exec.Cmd
	orders  io.WriteCloser
	once    sync.Once
}

func keepOpen(input *os.File) (*keeper, error) {
	// Passing the file itself would make it blocking, and then closing it would end no write.
	var second *os.File
	var err error
	control(input, func(fd int) { second, err = os.OpenFile(fmt.Sprint("/proc/self/fd/", fd), os.O_WRONLY, 0) })
	if err != nil {
		return nil, fmt.Errorf("hold the command's input open: %w", err)
	}
	defer second.Close()
	k := &keeper{process: exec.Command("/bin/sh", "-c", keeperScript)}
	k.process.ExtraFiles, k.process.SysProcAttr = []*os.File{second}, &syscall.SysProcAttr{Setsid: true}
	if k.orders, err = k.process.StdinPipe(); err == nil {
		err = k.process.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("hold the command's input open: %w", err)
	}
	return k, nil
}

func (k *keeper) watch(group int) {
	if k != nil {
		fmt.Fprintln(k.orders, group)
	}
}

func (k *keeper) release() { k.finish("whole\n") }

// abandon returns once nothing is left that reads the input.
func (k *keeper) abandon() { k.finish("") }

func (k *keeper) finish(order string) {
	if k != nil {
		k.once.Do(func() {
			_, _ = io.WriteString(k.orders, order) // one that was killed needs no order
			k.orders.Close()
			_ = k.process.Wait()
		})
	}
}
