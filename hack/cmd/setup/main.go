package main
import ("context";"fmt";"sync";"sandbar.dev/sandbar/hack/setup")
func main(){ ctx:=context.Background(); var w sync.WaitGroup
w.Go(func(){fmt.Println(setup.Tools(ctx))})
w.Go(func(){fmt.Println(setup.VMDisk(ctx,12))})
w.Go(func(){fmt.Println(setup.Root(ctx,13))})
w.Wait()}
