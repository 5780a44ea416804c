data {
  int N, J, K, centered;
  array[N] int g;
  matrix[N, K] x;
  vector[N] y;
  vector[2] mu_prior;
  vector[1] sigma_prior, sigma_y_prior;
  array[2] vector[K] beta_prior;
}
parameters {
  real mu;
  real<lower=0> sigma, sigma_y;
  vector[K] beta;
  vector[J] z;
}
transformed parameters {
  vector[J] alpha = centered ? z : mu + sigma * z;
}
model {
  mu ~ normal(mu_prior[1], mu_prior[2]);
  sigma ~ normal(0, sigma_prior[1]);
  sigma_y ~ normal(0, sigma_y_prior[1]);
  beta ~ normal(beta_prior[1], beta_prior[2]);
  if (centered) z ~ normal(mu, sigma);
  else z ~ std_normal();
  y ~ normal_id_glm(x, alpha[g], beta, sigma_y);
}
