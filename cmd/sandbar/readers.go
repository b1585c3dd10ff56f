package main

import (
	"errors"
	"net/http"
	"strings"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authentication "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// onlyReaders serves metrics to those whom the API server allows. controller-runtime's own filter does the same, but
// links in k8s.io/apiserver with CEL and gRPC, which stay resident.
func onlyReaders(config *rest.Config, httpClient *http.Client) (server.Filter, error) {
	tokens, noTokens := authentication.NewForConfigAndClient(config, httpClient)
	access, noAccess := authorization.NewForConfigAndClient(config, httpClient)
	return reviewer{tokens, access}.filter, errors.Join(noTokens, noAccess)
}

type reviewer struct {
	authentication.TokenReviewsGetter
	authorization.SubjectAccessReviewsGetter
}

func (r reviewer) filter(logger logr.Logger, next http.Handler) (http.Handler, error) {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		code, err := r.review(request)
		if err != nil {
			logger.Error(err, "cannot review a request for metrics")
		}
		if code != http.StatusOK {
			http.Error(w, http.StatusText(code), code)
			return
		}
		next.ServeHTTP(w, request)
	}), nil
}

// review returns the status code that the request deserves.
func (r reviewer) review(request *http.Request) (int, error) {
	header := strings.Fields(request.Header.Get("Authorization"))
	if len(header) != 2 || !strings.EqualFold(header[0], "Bearer") {
		return http.StatusUnauthorized, nil
	}
	identity, err := r.TokenReviews().Create(request.Context(),
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: header[1]}}, metav1.CreateOptions{})
	if err != nil {
		return http.StatusInternalServerError, err
	}
	if !identity.Status.Authenticated {
		return http.StatusUnauthorized, nil
	}
	user := identity.Status.User
	question := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: strings.ToLower(request.Method), Path: request.URL.Path},
	}
	for key, values := range user.Extra {
		question.Extra[key] = authorizationv1.ExtraValue(values)
	}
	answer, err := r.SubjectAccessReviews().Create(request.Context(), &authorizationv1.SubjectAccessReview{Spec: question}, metav1.CreateOptions{})
	if err != nil {
		return http.StatusInternalServerError, err
	}
	if !answer.Status.Allowed {
		return http.StatusForbidden, nil
	}
	return http.StatusOK, nil
}
