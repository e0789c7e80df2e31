package worker

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"github.com/clonecheck/clonecheck/harness/lab"
)

// linkArg follows Role, with a path, in a process that carries one link into a lab.
const linkArg = "link"

// carryLink connects to a socket on this host, and returns the path of one in the lab that leads to it.
func (c *Client) carryLink(ctx context.Context, index int, socket string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return "", fmt.Errorf("--link: %w", err)
	}
	path := fmt.Sprint("/tmp/link-", index)
	output, theirOutput := io.Pipe()
	defer context.AfterFunc(ctx, func() { output.CloseWithError(context.Cause(ctx)) })()
	go func() {
		defer conn.Close()
		// It ends with the link, or with the lab.
		_, err := c.lab.Run(context.WithoutCancel(ctx), lab.Command{
			Path: lab.Self, Args: slices.Concat(c.self[1:], []string{Role, linkArg, path}), Stdin: conn, Stdout: theirOutput, Stderr: &c.log,
		})
		theirOutput.CloseWithError(err)
	}()
	frames := bufio.NewReader(output)
	if _, err := frames.ReadByte(); err != nil {
		return "", fmt.Errorf("carrying --link %s into the lab: %w", socket, err)
	}
	go func() {
		_, err := io.Copy(conn, frames)
		output.CloseWithError(err)
	}()
	return path, nil
}

// serveLink writes a byte once it listens, and then joins its first client to standard input and output.
func serveLink(path string) error {
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	defer listener.Close()
	fmt.Println()
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(os.Stdout, conn) }()
	_, err = io.Copy(conn, os.Stdin)
	return err
}
