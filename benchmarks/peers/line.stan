data {
  int N, robust, mixed;
  vector[N] x, y, y_err;
}
transformed data {
  vector[N] log_err = log(y_err), variance = square(y_err);
}
parameters {
  real<lower=-pi() / 2, upper=pi() / 2> theta;
  real<lower=-0.5, upper=0.5> alpha_p;
  array[robust] real<lower=0> nu;
  array[mixed] real<lower=0, upper=1> q;
  array[mixed] real bg_mean;
  array[mixed] real<lower=0> bg_sigma;
}
model {
  vector[N] line = alpha_p / cos(theta) + tan(theta) * x;
  if (robust) {
    nu ~ inv_gamma(1, 1);
    y ~ student_t(nu[1], line, y_err);
  } else if (mixed) {
    vector[N] spread = variance + square(bg_sigma[1]);
    vector[N] near = log1m(q[1]) - log_err - 0.5 * square((y - line) ./ y_err);
    vector[N] far = log(q[1]) - 0.5 * (log(spread) + square(y - bg_mean[1]) ./ spread);
    bg_mean ~ std_normal();
    bg_sigma ~ normal(0, 3);
    target += sum(near) + sum(log1p_exp(far - near));
  } else {
    y ~ normal(line, y_err);
  }
}
