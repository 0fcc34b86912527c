#pragma once

// The functions that the C library lacks. They are short and exact to 1e-9 or better, and are not fast.

namespace rushlight::kernels {

double erfinv(double y);
/// exp(x^2) * erfc(x).
double erfcx(double x);
/// The inverse of the normal distribution's CDF.
double ndtri(double p);
double log_gamma(double x);
double digamma(double x);
/// Hurwitz's: the sum over k >= 0 of (k + q)^-s.
double zeta(double s, double q);
/// The regularized incomplete gamma function: the share of the integral below `x`, or above it.
double incomplete_gamma(double a, double x, bool is_upper);
/// exp(-|x|) * I(x), for an order of 0 or 1.
double scaled_bessel_i(int order, double x);
/// exp(x) * K(x).
double scaled_bessel_k(double order, double x);
double airy_ai(double x);

}  // namespace rushlight::kernels
